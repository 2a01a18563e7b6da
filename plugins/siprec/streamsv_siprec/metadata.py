"""Recording metadata (RFC 7865) and its vendors' variants: who sends which stream, and which of them is the caller."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from streamsv.plugin import InputError

MAX_ENTRIES = 64


def _local(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _below(element: Element, name: str) -> Iterator[Element]:
    return (inner for inner in element.iter() if _local(inner.tag) == name)


def _texts(element: Element, name: str) -> list[str]:
    return [(inner.text or "").strip() for inner in _below(element, name)]


def _attribute(element: Element, *names: str) -> str:
    values = {_local(name): value for name, value in element.attrib.items()}
    return next((values[name].strip() for name in names if name in values), "")


@dataclass(eq=False, repr=False)
class Participant:
    """One party of a recorded call."""

    aor: str
    calling: bool | None = None
    """As Oracle's extension says."""
    sends: list[str] = field(default_factory=list)

    @property
    def number(self) -> str:
        return re.split("[@;]", re.sub("(?i)^(sips?|tel):", "", self.aor))[0]


class Roster:
    """One session's participants. `agents` matches the addresses of those who are never the caller."""

    def __init__(self, agents: str) -> None:
        self._agents = agents
        self._participants: dict[str, Participant] = {}
        self._labels: dict[str, str] = {}
        self._others: dict[str, None] = {}  # the addresses of those who have been in the call beside a caller
        self.caller: Participant | None = None
        self.known = False

    def label(self) -> str | None:
        """Return the label of the stream that the caller sends, and nobody else does."""
        shared = {stream for other in self._participants.values() if other is not self.caller for stream in other.sends}
        own = self.caller.sends if self.caller else []
        return next((self._labels[stream] for stream in own if stream in self._labels and stream not in shared), None)

    def update(self, document: bytes) -> None:
        try:
            root = fromstring(document.strip(), forbid_dtd=True)
        except (ParseError, ValueError, LookupError) as error:
            raise InputError("the metadata must be well-formed XML with no DTD or entities") from error
        partial = _texts(root, "datamode") == ["partial"]
        participants, labels = (dict(self._participants), dict(self._labels)) if partial else ({}, {})
        for element in root:
            self._merge(element, participants, labels)
            if max(len(participants), len(labels)) > MAX_ENTRIES:
                raise InputError(f"the metadata has over {MAX_ENTRIES} participants or streams")
        self._participants = participants
        self._labels = labels
        self.known |= bool(participants)
        self._choose_caller()

    @staticmethod
    def _merge(element: Element, participants: dict[str, Participant], labels: dict[str, str]) -> None:
        kind = _local(element.tag)
        id = _attribute(element, "participant_id", "stream_id", "id")
        if kind == "stream" and (label := _texts(element, "label")):
            labels[id] = label[0]
        elif kind in ("participant", "participantstreamassoc", "participantsessionassoc"):
            earlier = participants.get(id, Participant(id))
            aor = next((_attribute(name, "aor") for name in _below(element, "nameid")), "") or earlier.aor
            flags = _texts(element, "callingparty")
            sends = _texts(element, "send")[:MAX_ENTRIES]
            participants[id] = Participant(
                aor,
                flags[0].lower() == "true" if flags else earlier.calling,
                sends if sends or kind == "participantstreamassoc" else earlier.sends,
            )
            if any(_texts(element, "disassociate-time")):
                if kind == "participantstreamassoc":
                    participants[id].sends = []
                else:
                    del participants[id]

    def _choose_caller(self) -> None:
        """Keep the caller so far, or else take the first who can be.

        Whoever once spoke with a caller is taken for an agent.
        """
        everyone = list(self._participants.values())
        if self._agents:
            possible = [p for p in everyone if not re.search(self._agents, p.aor[:256])]
        else:
            possible = [p for p in everyone if p.calling or (p.calling is None and p.aor not in self._others)]
        staying = [p for p in possible if self.caller and p.aor == self.caller.aor]
        self.caller = next(iter(staying or [p for p in possible if p.calling] or possible), None)
        if self.caller:
            self._others |= {p.aor: None for p in everyone if p.aor != self.caller.aor}
            self._others = dict.fromkeys(list(self._others)[-MAX_ENTRIES:])
