from contextlib import closing

import pytest

from streamsv.store.speakers import Store
from tests.peers import Service, Subscriber


@pytest.fixture
def bus(mosquitto):
    with closing(Subscriber(mosquitto.port)) as subscriber:
        yield subscriber


@pytest.fixture
def serve(tmp_path, mosquitto, model, voiceprints):
    """Starts services on a store that holds Linda and Cori. None may log a traceback."""
    with closing(Store(tmp_path / "data")) as store:
        for name in ("linda", "cori"):
            store.save(name, voiceprints[name], model.bundle, None)
    started = []

    def start(*options):
        started.append(Service(tmp_path, "--mqtt", mosquitto.url, *options))
        return started[-1]

    yield start
    for service in started:
        service.stop()
    assert not [log for service in started if "Traceback" in (log := service.log.read_text())]
