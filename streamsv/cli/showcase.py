"""What `streamsv demo` plays: a real worker with a throwaway store, called over AudioSocket and heard over MQTT."""

import asyncio
import json
import socket
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import aiomqtt
import msgspec
import numpy as np
from rich.console import Console
from rich.text import Text

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.bus.broker import Broker
from streamsv.bus.messages import CALL_EVENTS, DecisionEvent, EndEvent, PromptEvent
from streamsv.bus.topics import Topics
from streamsv.cli.words import COLOURS, describe
from streamsv.service.embedded_broker import PASSWORD_FILE, USER
from streamsv.service.secret_files import kept_secret
from streamsv.service.worker import worker
from streamsv.settings import Settings
from streamsv.validation import Address
from streamsv.verify.digits.text import DIGITS
from streamsv.verify.outcomes import Decision

VOICES = Path(__file__).parent / "voices"
DIGIT_SAMPLES = 6400
"""Each digit's slot in a recording of zero to nine."""

_Awaited = TypeVar("_Awaited")
_SPEED = 6  # times real time
_FRAME = 320


def _recorded(name: str) -> np.ndarray:
    return Recording(VOICES / f"{name}.wav").samples()


def recited(slots: np.ndarray, digits: str) -> np.ndarray:
    """Return the digits, cut from a recording of zero to nine, and then a pause."""
    return np.concatenate([slots.reshape(10, DIGIT_SAMPLES)[list(map(int, digits))].ravel(), np.zeros(RATE, np.int16)])


async def _speak(writer: asyncio.StreamWriter, samples: np.ndarray) -> None:
    """Do as Asterisk does."""
    audio = samples.astype("<i2").tobytes()
    for start in range(0, len(audio), _FRAME):
        frame = audio[start : start + _FRAME]
        writer.write(b"\x10" + len(frame).to_bytes(2, "big") + frame)
        await asyncio.sleep(len(frame) / 2 / RATE / _SPEED)
    writer.close()


class _Stage:
    def __init__(self, client: aiomqtt.Client, audiosocket: Address, console: Console) -> None:
        self._client = client
        self._audiosocket = audiosocket
        self._console = console
        self._topics = Topics()

    async def call(
        self, title: str, kind: str, speech: Callable[[str], np.ndarray], **request: object
    ) -> tuple[np.ndarray, Decision | None]:
        """Place a call, and return what was said and the decision. `speech` is given any prompt."""
        call = uuid.uuid4()
        payload = json.dumps({"speaker": "linda", **request})
        topic = self._topics.call(str(call), kind)
        self._console.print(f"\n[bold]{title}[/]\n  [dim]{kind:10}[/]{payload} to {topic}")
        await self._client.publish(topic, payload, qos=1)
        await asyncio.sleep(0.2)  # digits count only from when their request has arrived
        _, writer = await asyncio.open_connection(*self._audiosocket)
        writer.write(b"\x01\x00\x10" + call.bytes)
        samples = speech((await self._follow(until=PromptEvent)).digits if request.get("challenge") else "")
        _, end = await asyncio.gather(_speak(writer, samples), self._follow(until=EndEvent))
        return samples, end.decision

    async def _follow(self, until: type[_Awaited]) -> _Awaited:
        while True:
            message = await anext(self._client.messages)
            if (kind := self._topics.parse(message.topic.value)[1]) in CALL_EVENTS:
                event = msgspec.json.decode(message.payload, type=CALL_EVENTS[kind])
                colour = COLOURS.get(event.decision, "") if isinstance(event, DecisionEvent) else ""
                self._console.print(Text.assemble((f"  {kind:10}", "dim"), (describe(event), colour)))
                if isinstance(event, until):
                    return event


async def _play(stage: _Stage) -> None:
    first = np.concatenate([recited(_recorded("linda-enrol-digits"), DIGITS), _recorded("linda-enrol")])
    await stage.call("Linda enrols: she says the ten digits, then talks", "enroll", lambda _: first, text=DIGITS)
    await stage.call("Linda calls again, from another telephone", "claim", lambda _: _recorded("linda-call"))
    await stage.call("Cori calls, and claims to be Linda", "claim", lambda _: _recorded("cori-call"))
    answer = partial(recited, _recorded("linda-call-digits"))
    for title in ("Linda is challenged, and reads the prompt", *["That left a doubt, so she is asked again"] * 3):
        overheard, decision = await stage.call(title, "claim", answer, challenge=True)
        if decision is not Decision.INCONCLUSIVE:
            break
    await stage.call("Someone replays a recording of that", "claim", lambda _: overheard, challenge=True)


async def showcase() -> None:
    """Start a worker, and place the demo's calls."""
    console = Console(highlight=False, soft_wrap=True)
    topics = Topics()
    console.print("Starting a service with a throwaway store. The first run compiles its kernels, which takes a while.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        broker = Address(*probe.getsockname())
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data=Path(folder), broker_port=broker.port, source=("audiosocket=127.0.0.1:0",))
        trusted = Broker(broker, username=USER, password=kept_secret(settings.data / PASSWORD_FILE))
        async with worker(settings) as running, trusted.client(aiomqtt.Client) as client, asyncio.timeout(120):
            await client.subscribe(topics.worker(running.status.worker), qos=1)
            await anext(client.messages)
            await client.subscribe(f"{topics.prefix}/calls/#", qos=1)
            audiosocket = Address.parse(running.status.sources[0].partition("=")[2])
            console.print(f"AudioSocket is on {audiosocket}, and MQTT on {broker}.")
            console.print(
                f"The voices are synthetic, the telephones simulated, and calls run at {_SPEED} times real speed."
            )
            await _play(_Stage(client, audiosocket, console))
