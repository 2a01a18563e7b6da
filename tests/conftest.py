import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from streamsv.engine.engine import Engine
from streamsv.engine.offline import listen
from streamsv.engine.warm_up import warm_up
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from tests.support.peers import Subscriber, enrol
from tests.support.servers import Mosquitto, NotInstalledError, Postgres, Service
from tests.support.speech import VOICES, digits, speech

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(NotInstalledError):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("STREAMSV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STREAMSV_DATA", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def model():
    model = Model.load()
    warm_up(model)
    return model


@pytest.fixture
def engine(model):
    return Engine(model, Policy())


@pytest.fixture(scope="session")
def scorer(model):
    """Of a site with no voices yet."""
    return Scorer(model, Policy(), {})


@pytest.fixture(scope="session")
def voiceprints(model):
    """Only Linda has enrolled digits."""
    engine = Engine(model, Policy())
    heard = {name: [listen(engine, [speech(name, "enrol").tobytes()])] for name in VOICES}
    heard["linda"].append(listen(engine, [digits("linda", "0123456789", "enrol").tobytes()], "0123456789"))
    return {name: voiceprint_of(model, heard[name]) for name in VOICES}


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def bus(mosquitto):
    with closing(Subscriber(mosquitto.port)) as subscriber:
        yield subscriber


@pytest.fixture
def serve(tmp_path, mosquitto, model, voiceprints):
    """Starts services on a store that holds Linda and Cori. None may log a traceback."""
    enrol(tmp_path / "data", model, voiceprints, "linda", "cori")
    started = []

    def start(*options, **settings):
        started.append(Service(tmp_path, "--mqtt", mosquitto.url, *options, **settings))
        return started[-1]

    yield start
    for service in started:
        service.stop()
    assert not [log for service in started if "Traceback" in (log := service.log.read_text())]
