from contextlib import closing

import pytest

from streamsv.settings import Settings
from streamsv.store.keys import Key
from streamsv.store.store import Store
from tests.support.peers import save


class Clock:
    now = 1.8e9

    def __call__(self):
        return self.now


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    if request.param == "sqlite":
        return Settings(data=tmp_path / "store")
    database = request.getfixturevalue("postgres").new_database()
    return Settings(data=tmp_path / "store", database=database, key=(Key().line.decode(),))


@pytest.fixture
def store(settings, model, voiceprints):
    """It holds Linda."""
    with closing(Store(settings, Clock())) as store:
        save(store, "linda", voiceprints["linda"], model, consent="form 7")
        yield store
