"""Events as a line of text."""

from streamsv.bus.messages import (
    DecisionEvent,
    EndEvent,
    Event,
    HandsetEvent,
    ProgressEvent,
    PromptEvent,
    Status,
    WatchlistEvent,
)
from streamsv.cli.tables import printable

COLOURS = {"accept": "bold green", "enrolled": "bold", "reject": "bold red", "revoked": "bold red"}


def describe(event: Event | Status) -> str:
    """Say in one line what an event tells."""
    return printable(_description(event))


def _description(event: Event | Status) -> str:
    if isinstance(event, Status):
        return " ".join([event.status, *event.sources])
    if isinstance(event, EndEvent):
        return event.reason + (f" ({event.detail})" if event.detail else "")
    if isinstance(event, ProgressEvent):
        state = f"{event.percent} %" if event.percent is not None else event.score and f"score {event.score:+.1f}"
        return f"{event.speaker} after {event.speech_seconds:.1f} s of speech: {state or 'listening'}"
    if isinstance(event, WatchlistEvent):
        return f"matches {event.entry} after {event.speech_seconds:.1f} s of speech, score {event.score:+.1f}"
    if isinstance(event, PromptEvent):
        return f"say {' '.join(event.digits)}"
    if isinstance(event, HandsetEvent):
        return (
            f"{event.handset} after {event.speech_seconds:.1f} s of speech: Jensen difference {event.jensen:.2f}, "
            f"misfit {event.misfit:.2f}, compensation {event.compensation}"
        )
    assert isinstance(event, DecisionEvent)
    parts = [
        f"{event.decision} {event.speaker}",
        event.speech_seconds and f" after {event.speech_seconds:.1f} s of speech",
        event.score is not None and f", score {event.score:+.1f}",
        (event.detail or event.reason) and f" ({event.detail or event.reason})",
    ]
    return "".join(part for part in parts if isinstance(part, str))
