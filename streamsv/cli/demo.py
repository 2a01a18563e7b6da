"""`streamsv demo`"""


def demo() -> None:
    """Start a service, and follow synthetic callers over MQTT: a customer, an impostor and a replay."""
    from streamsv.cli.showcase import showcase
    from streamsv.service.loop import run

    run(showcase())
