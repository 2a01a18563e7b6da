"""`streamsv demo`"""


def demo() -> None:
    """Start a service, enrol a synthetic voice, place a genuine call and an impostor's, and follow them over MQTT."""
    from streamsv.cli.showcase import showcase
    from streamsv.service.loop import run

    run(showcase())
