"""The client, `streamsv watch` and the example consumer, on a real Mosquitto."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from streamsv import Client, InputError
from streamsv.bus.schemas import asyncapi, json_schemas
from streamsv.service.http.openapi import openapi
from tests.support.peers import Dialler, certificate
from tests.support.servers import LOOPBACK, free_port
from tests.support.speech import digits, speech


@contextmanager
def running(*command):
    """Once it has said that it is listening."""
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    with process:
        try:
            process.stdout.readline()
            yield process.stdout
        finally:
            process.kill()


def test_the_published_schemas_are_those_of_the_types():
    """tools/schemas.py writes them."""
    published = {file.stem: json.loads(file.read_text()) for file in (Path(__file__).parents[2] / "docs/api").iterdir()}
    schemas = {f"{kind}.schema": schema for kind, schema in json_schemas().items()}
    assert published == json.loads(json.dumps({"asyncapi": asyncapi(), "openapi": openapi(), **schemas}))


def test_claims_and_enrolments_are_awaited_and_every_message_fits_its_schema(serve, bus, mosquitto):
    port = serve().port

    async def main():
        async with Client(mosquitto.url) as client:
            calls = [Dialler(port).say(speech(voice)) for voice in ("linda", "john")]
            claims = await asyncio.gather(*(client.claim(call.id.upper(), "linda") for call in calls))
            line = Dialler(port).say(speech("john", "enrol"))
            enrolled = await client.enroll(line.id, "john", consent="form 7")
            replay = np.concatenate([digits("linda", "00000000"), np.zeros(24_000)])
            challenged = await client.claim(calls[0].id, "linda", challenge=lambda prompt: calls[0].say(replay))
            with pytest.raises(TimeoutError):
                await client.claim("no such call", "linda", seconds=0.1)
            with pytest.raises(InputError, match="speaker"):
                await client.claim(line.id, "")
            line.hang_up()
            bus.first(line.id, "end")
            return [event.decision for event in (*claims, enrolled, challenged)]

    assert asyncio.run(main()) == ["accept", "reject", "enrolled", "reject"]
    for topic, payload in bus.heard:
        jsonschema.validate(json.loads(payload), json_schemas()[topic.rpartition("/")[2]])


def test_a_lost_broker_is_an_error_and_no_silence(mosquitto):
    async def main():
        async with Client(mosquitto.url) as client, client.events() as events:
            mosquitto.stop()
            await anext(events)

    for _ in ("while connected", "when connecting"):
        with pytest.raises(ConnectionError, match="broker"):
            asyncio.run(main())


def test_tls_with_a_private_authority_and_a_client_certificate(serve, mosquitto, tmp_path):
    (cert, key), port = certificate(tmp_path), free_port()
    mosquitto.stop()
    with mosquitto.settings.open("a") as settings:
        settings.write(f"listener {port} {LOOPBACK}\ncafile {cert}\ncertfile {cert}\nkeyfile {key}\n")
        settings.write("require_certificate true\n")
    mosquitto.start()
    url = f"mqtts://{LOOPBACK}:{port}?ca={cert}&cert={cert}&key={key}"
    line = Dialler(serve("--mqtt", url).port).say(speech("linda"))

    async def claim(url):
        async with Client(url) as client:
            return (await client.claim(line.id, "linda")).decision

    assert asyncio.run(claim(url)) == "accept"
    with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        asyncio.run(claim(url.partition("?")[0]))


def test_the_example_consumer_sees_each_way_that_an_accept_lapses(serve, bus, mosquitto):
    service = serve()
    with running(Path(__file__).parents[2] / "examples/consumer.py", mosquitto.url) as printed:
        endings = {
            "revoked": lambda line: line.say(speech("john")),
            "the call ended": Dialler.hang_up,
            "its worker is offline": lambda line: service.process.kill(),
        }
        for why, end in endings.items():
            line = Dialler(service.port).say(speech("linda"))
            bus.request(line.id, "claim", {"speaker": "linda"})
            assert printed.readline() == f"{line.id} is linda\n"
            end(line)
            assert printed.readline() == f"{line.id} is no longer linda: {why}\n"


def test_watch_prints_each_event_once_and_lets_none_steer_the_terminal(bus, mosquitto):
    def end(id, reason):
        stamp = {"id": id, "seq": 1, "call": "c1", "worker": "w", "time": "", "detail": None, "decision": None}
        bus.request("c1", "end", stamp | {"reason": reason})

    with running("-m", "streamsv", "watch", "--mqtt", mosquitto.url) as printed:
        bus.request("c1", "decision", b"not JSON")
        end(repeated := str(uuid.uuid4()), "hangup")
        end(repeated, "hangup")
        end("2", "\x1b[2J")
        assert [printed.readline().split()[1:] for _ in range(2)] == [
            ["c1", "end", "hangup"],
            ["c1", "end", r"\x1b[2J"],
        ]
