"""Events as a line of text."""

from streamsv.service.messages import DecisionEvent, EndEvent, HandsetEvent, PromptEvent

Described = HandsetEvent | PromptEvent | DecisionEvent | EndEvent


def describe(event: Described) -> str:
    if isinstance(event, EndEvent):
        return event.reason
    if isinstance(event, PromptEvent):
        return f"say {' '.join(event.digits)}"
    if isinstance(event, HandsetEvent):
        return (
            f"{event.handset} after {event.speech_seconds:.1f} s of speech: Jensen difference {event.jensen:.2f}, "
            f"misfit {event.misfit:.2f}, compensation {event.compensation}"
        )
    parts = [
        f"{event.decision} {event.speaker}",
        event.speech_seconds and f" after {event.speech_seconds:.1f} s of speech",
        event.score is not None and f", score {event.score:+.1f}",
        (event.detail or event.reason) and f" ({event.detail or event.reason})",
    ]
    return "".join(part for part in parts if isinstance(part, str))
