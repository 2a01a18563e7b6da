"""The microphone as a call to a worker of its own."""

import asyncio
import signal
import uuid
from types import ModuleType
from typing import Any

import msgspec
from rich.console import Console
from rich.live import Live
from rich.text import Text

from streamsv.audio.stream import Format
from streamsv.bus.messages import CALL_EVENTS, DecisionEvent, EndEvent, ProgressEvent, Request, checked_request
from streamsv.cli.meters import decibels, meters
from streamsv.cli.options import user
from streamsv.cli.words import COLOURS, describe
from streamsv.errors import InputError
from streamsv.service.loop import run
from streamsv.service.worker import Worker, worker
from streamsv.settings import Settings
from streamsv.verify.outcomes import Decision

_READS_A_SECOND = 10
_BROKER_SECONDS = 10
_EXITS = {Decision.ACCEPT: 0, Decision.ENROLLED: 0, Decision.ERROR: 2}


def _portaudio() -> ModuleType:
    try:
        import sounddevice
    except OSError as error:
        raise InputError(
            "the microphone needs PortAudio: `apt install libportaudio2`, `dnf install portaudio` or the like"
        ) from error
    return sounddevice


def microphones() -> list[str]:
    """List the microphones, one to a line."""
    found = [device for device in _portaudio().query_devices() if device["max_input_channels"]]
    if not found:
        raise InputError("no microphone was found: plug one in, and let the terminal use it in the system's settings")
    return [f"{device['index']:3}  {device['name']} ({device['default_samplerate']:.0f} Hz)" for device in found]


def _opened(device: str | None) -> Any:
    """Open a microphone at its own rate, since many refuse any other."""
    sounddevice = _portaudio()
    chosen = int(device) if device and device.isdecimal() else device
    try:
        rate = sounddevice.query_devices(chosen, "input")["default_samplerate"]
        return sounddevice.InputStream(rate, device=chosen, channels=1, dtype="int16", latency=0.3)
    except (ValueError, sounddevice.PortAudioError) as error:
        choices = "\n".join(microphones())
        raise InputError(f"cannot open the microphone: {error}. Choose one with --device:\n{choices}") from error


async def _converse(running: Worker, request: Request, stream: Any, seconds: float) -> Decision | None:
    """Place one call, show it as it goes, and return its last decision."""
    console = Console(highlight=False)
    decisions = []
    over = asyncio.Event()
    ended = asyncio.Event()

    def show(kind: str, payload: bytes) -> None:
        event = msgspec.json.decode(payload, type=CALL_EVENTS[kind])
        if isinstance(event, DecisionEvent):
            decisions.append(event.decision)
            over.set()
            console.print(Text(describe(event), COLOURS.get(event.decision, "")), soft_wrap=True)
        elif isinstance(event, EndEvent):
            ended.set()
        elif not isinstance(event, ProgressEvent):
            console.print(Text(f"{kind}: {describe(event)}"), soft_wrap=True)

    signal.signal(signal.SIGINT, lambda *_: over.set())
    line = running.calls.open(f"mic-{uuid.uuid4()}", "mic", over.set, show)
    format = Format(rate=int(stream.samplerate))
    line.request(request, user())
    console.print(f"Call {line.id} is listening. Speak as you would on the telephone.", soft_wrap=True)
    with stream, Live(console=console, transient=True) as live:
        for _ in range(round(seconds * _READS_A_SECOND)):
            samples, _ = await asyncio.to_thread(stream.read, format.rate // _READS_A_SECOND)
            if over.is_set():
                break
            line.feed(samples.astype("<i2").tobytes(), format)
            live.update(meters(line.view(), decibels(samples)))
            await asyncio.sleep(0.01)
    line.close()
    await ended.wait()
    return decisions[-1] if decisions else None


def call(settings: Settings, asked: Request, device: str | None, seconds: float) -> int:
    """Make a request on a call from the microphone, and return the command's exit code."""
    request = checked_request(asked.kind, msgspec.json.encode(asked))
    stream = _opened(device)

    async def main() -> Decision | None:
        unlistening = msgspec.structs.replace(settings, source=(), http=None, tls_certificate=None, tls_key=None)
        async with worker(unlistening, create=request.kind == "enroll", is_temporary=True) as running:
            for _ in range(10 * _BROKER_SECONDS):
                if not (settings.mqtt and running.mqtt.problems()):
                    break
                await asyncio.sleep(0.1)
            else:
                raise InputError(f"the broker could not be used in {_BROKER_SECONDS} s: {running.mqtt.problems()[-1]}")
            try:
                return await _converse(running, request, stream, seconds)
            except _portaudio().PortAudioError as error:
                raise InputError(f"the microphone failed: {error}") from error

    return _EXITS.get(run(main()) or Decision.ERROR, 1)
