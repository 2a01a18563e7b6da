"""`streamsv serve`"""

from typing import Annotated

from typer import Option

from streamsv.cli.options import Config, Data, FalseAcceptRate, ModelFolder, Phi


def serve(
    mqtt: Annotated[str | None, Option(metavar="URL", help="mqtt://HOST:PORT [default: an embedded broker]")] = None,
    source: Annotated[
        list[str] | None, Option(metavar="NAME=HOST:PORT", help="Repeatable. [default: audiosocket=127.0.0.1:9092]")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NETWORK", help="A peer that may send calls. Repeatable. [default: loopback]")
    ] = None,
    http: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz and /readyz.")] = None,
    false_accept_rate: FalseAcceptRate = None,
    phi: Phi = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Take live calls, and publish decisions over MQTT."""
    import asyncio
    import logging
    import signal

    from streamsv.service.loop import run
    from streamsv.service.worker import worker
    from streamsv.settings import load_settings

    listeners = {"mqtt": mqtt, "source": source, "allow": allow, "http": http}
    settings = load_settings(config, data=data, model=model, false_accept_rate=false_accept_rate, phi=phi, **listeners)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("streamsv").setLevel(logging.INFO)

    async def until_signalled() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with worker(settings):
            await stop.wait()

    run(until_signalled())
