"""`streamsv watch`"""

from typing import Annotated

from typer import Option

from streamsv.cli.options import Config, Json, Mqtt


def watch(
    mqtt: Mqtt = None,
    call: Annotated[str | None, Option(metavar="ID", help="Follow this call alone.")] = None,
    json: Json = False,
    config: Config = None,
) -> None:
    """Follow the bus in the terminal. With no broker given, it is the embedded one."""
    import sys
    from datetime import datetime

    import msgspec

    from streamsv.bus.client import Client
    from streamsv.bus.messages import Event
    from streamsv.cli.tables import print_json, printable
    from streamsv.cli.words import describe
    from streamsv.service.loop import run
    from streamsv.settings import load_settings

    settings = load_settings(config, mqtt=mqtt)

    async def follow() -> None:
        url = settings.mqtt or f"mqtt://127.0.0.1:{settings.broker_port}"
        async with Client(url, settings.topic_prefix) as client, client.events(call) as events:
            print("watching; Ctrl-C stops", file=sys.stderr, flush=True)
            async for event in events:
                if json:
                    print_json({"event": event.kind} | msgspec.to_builtins(event))
                else:
                    about = event.call if isinstance(event, Event) else event.worker
                    print(printable(f"{datetime.now():%T}  {about}  {event.kind:9} {describe(event)}"), flush=True)

    run(follow())
