from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.peers import Subscriber, enrol
from tests.support.servers import LOOPBACK, Mosquitto, Service

SOURCES = "asterisk-ws", "twilio", "freeswitch", "genesys", "rtp", "siprec", "stream"


@pytest.fixture(scope="session")
def exchange(tmp_path_factory, model, voiceprints):
    """One service with every source, on a store that holds Linda and Cori."""
    folder = tmp_path_factory.mktemp("exchange")
    enrol(folder, model, voiceprints, "linda", "cori")
    (folder / "streamsv.toml").write_text("[options.rtp]\nquiet_seconds = 6\n[options.stream]\nevents = true\n")
    (mosquitto := Mosquitto(folder)).start()
    sources = [f"--source={name}={LOOPBACK}:0" for name in SOURCES]
    service = Service(folder, "--mqtt", mosquitto.url, "--data", folder, "--config", folder / "streamsv.toml", *sources)
    with closing(Subscriber(mosquitto.port)) as bus:
        yield SimpleNamespace(ports=service.ports, bus=bus, service=service)
    code = service.stop()
    mosquitto.stop()
    assert (code, "Traceback" in service.log.read_text()) == (0, False)
