"""Keep track of which calls are verified, as an agent's desk must.

usage: python examples/consumer.py [mqtt://HOST:PORT]

An `accept` holds until it is revoked, its call ends, or its worker goes offline.
"""

import asyncio
import sys

from streamsv import Client
from streamsv.bus.messages import DecisionEvent, EndEvent, Status


async def main(url: str = "mqtt://127.0.0.1:1883") -> None:
    verified: dict[str, DecisionEvent] = {}

    def lapse(call: str, why: str) -> None:
        if accepted := verified.pop(call, None):
            print(f"{call} is no longer {accepted.speaker}: {why}", flush=True)

    async with Client(url) as client, client.events() as events:
        print("listening", flush=True)
        async for event in events:
            match event:
                case DecisionEvent(decision="accept"):
                    verified[event.call] = event
                    print(f"{event.call} is {event.speaker}", flush=True)
                case DecisionEvent(decision="revoked"):
                    lapse(event.call, "revoked")
                case EndEvent():
                    lapse(event.call, "the call ended")
                case Status(status="offline"):
                    for call in [call for call, accepted in verified.items() if accepted.worker == event.worker]:
                        lapse(call, "its worker is offline")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
