"""What `streamsv demo` plays: a real worker with a throwaway store, called over AudioSocket and heard over MQTT."""

import asyncio
import socket
import tempfile
import uuid
from pathlib import Path

import aiomqtt
import msgspec
from rich.console import Console
from rich.text import Text

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.cli.words import describe
from streamsv.plugin import Address
from streamsv.service.bus import Broker
from streamsv.service.messages import DecisionEvent, EndEvent, HandsetEvent, Topics
from streamsv.service.worker import parse_address, worker
from streamsv.settings import Settings

VOICES = Path(__file__).parent / "voices"

_SPEED = 6  # times real time
_FRAME = 320
_EVENTS: dict[str, type[HandsetEvent | DecisionEvent | EndEvent]] = {
    "handset": HandsetEvent,
    "decision": DecisionEvent,
    "end": EndEvent,
}
_COLOURS = {"accept": "bold green", "enrolled": "bold", "reject": "bold red"}
_CALLS = [
    ("Linda enrols, on her first call", "enroll", "linda-enrol.wav"),
    ("Linda calls again, from another telephone", "claim", "linda-call.wav"),
    ("Cori calls, and claims to be Linda", "claim", "cori-call.wav"),
]


async def _dial(address: Address, call: uuid.UUID, recording: Path) -> None:
    """Do as Asterisk does."""
    audio = Recording(recording).samples().astype("<i2").tobytes()
    _, writer = await asyncio.open_connection(*address)
    writer.write(b"\x01\x00\x10" + call.bytes)
    for start in range(0, len(audio), _FRAME):
        frame = audio[start : start + _FRAME]
        writer.write(b"\x10" + len(frame).to_bytes(2, "big") + frame)
        await asyncio.sleep(len(frame) / 2 / RATE / _SPEED)
    writer.close()


async def _follow(client: aiomqtt.Client, topics: Topics, console: Console) -> None:
    async for message in client.messages:
        if (kind := topics.parse(message.topic.value)[1]) in _EVENTS:
            event = msgspec.json.decode(message.payload, type=_EVENTS[kind])
            colour = _COLOURS.get(event.decision, "") if isinstance(event, DecisionEvent) else ""
            console.print(Text.assemble((f"  {kind:10}", "dim"), (describe(event), colour)))
            if kind == "end":
                return


async def showcase() -> None:
    console, topics = Console(highlight=False, soft_wrap=True), Topics()
    console.print("Starting a service with a throwaway store. The first run compiles its kernels, which takes a while.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        broker = Address(*probe.getsockname())
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data=Path(folder), broker_port=broker.port, source=("audiosocket=127.0.0.1:0",))
        async with worker(settings) as status, Broker(broker).client() as client, asyncio.timeout(120):
            await client.subscribe(topics.status(status.worker), qos=1)
            await anext(client.messages)
            await client.subscribe(f"{topics.prefix}/calls/#", qos=1)
            audiosocket = parse_address(status.sources[0].partition("=")[2])
            console.print(f"AudioSocket is on {audiosocket}, and MQTT on {broker}.")
            console.print(
                f"The voices are synthetic, the telephones simulated, and calls run at {_SPEED} times real speed."
            )
            for title, kind, file in _CALLS:
                call, request = uuid.uuid4(), '{"speaker": "linda"}'
                console.print(f"\n[bold]{title}[/]\n  [dim]{kind:10}[/]{request} to {topics.call(str(call), kind)}")
                await client.publish(topics.call(str(call), kind), request, qos=1)
                await asyncio.gather(_dial(audiosocket, call, VOICES / file), _follow(client, topics, console))
