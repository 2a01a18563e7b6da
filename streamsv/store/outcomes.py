"""Recording claims and their decisions: the audit trail, the throttle, and the last check before an `accept`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import BindParameter, Connection, bindparam, delete, insert, select, update

from streamsv.store.audit import Record, insert_records
from streamsv.store.database import Database
from streamsv.store.schema import audit, open_claims, speakers
from streamsv.store.throttle import Throttle
from streamsv.verify.outcomes import ERASED, Decision, Verdict

_NAMES: BindParameter[list[str]] = bindparam("names", expanding=True)
_IDS: BindParameter[list[str]] = bindparam("ids", expanding=True)
_LOCK_SPEAKERS = (
    select(speakers.c.id, speakers.c.enrolled_at, speakers.c.used_at, speakers.c.failures, speakers.c.throttled_until)
    .where(speakers.c.id.in_(_NAMES))
    .order_by(speakers.c.id)
    .with_for_update()
)
_UPDATE_SPEAKER = update(speakers).where(speakers.c.id == bindparam("name"))
_OPEN_CLAIMS = select(open_claims).where(open_claims.c.speaker.in_(_NAMES))
_CLOSE_CLAIMS = delete(open_claims).where(open_claims.c.id.in_(_IDS))
_RECORDED = select(audit.c.id).where(audit.c.id.in_(_IDS))
_CORRECT_RECORD = update(audit).where(audit.c.id == bindparam("record"))


class OpenClaim(msgspec.Struct, frozen=True):
    """A test of a speaker's voiceprint that is about to begin."""

    id: str
    speaker: str
    enrolled_at: float
    """It tells the voiceprint from one that was erased before it, or is enrolled after it is."""


class Outcome(msgspec.Struct, frozen=True):
    """A decision. An `accept` is recorded once. Any other whose record is there already only sets its outcome."""

    record: Record
    claim: OpenClaim | None = None
    """The test that it ends, if there was one."""
    is_failure: bool = False
    """Whether it counts toward the throttle."""


@dataclass
class _SpeakerState:
    enrolled_at: float
    used_at: float
    throttle: Throttle


def _lock_speakers(connection: Connection, names: set[str]) -> dict[str, _SpeakerState]:
    """Lock the speakers' rows, and return their states, with no open claims yet."""
    rows = connection.execute(_LOCK_SPEAKERS, {"names": list(names)}) if names else ()
    return {
        row.id: _SpeakerState(row.enrolled_at, row.used_at, Throttle(row.failures, row.throttled_until)) for row in rows
    }


def _read_open_claims(connection: Connection, states: dict[str, _SpeakerState]) -> set[str]:
    """Give each state its open claims, and return the ids of all of those."""
    rows = connection.execute(_OPEN_CLAIMS, {"names": list(states)}).all() if states else []
    for row in rows:
        states[row.speaker].throttle.open_claims[row.id] = row.time
    return {row.id for row in rows}


def _save_speakers(connection: Connection, states: dict[str, _SpeakerState]) -> None:
    rows = [
        {
            "name": name,
            "used_at": state.used_at,
            "failures": state.throttle.failures,
            "throttled_until": state.throttle.until,
        }
        for name, state in states.items()
    ]
    if rows:
        connection.execute(_UPDATE_SPEAKER, rows)


def _save_open_claims(connection: Connection, states: dict[str, _SpeakerState], stored: set[str]) -> None:
    """Add the states' claims that are not among those `stored`, and delete those that are no longer open."""
    rows = [
        {"id": claim, "speaker": name, "time": time}
        for name, state in states.items()
        for claim, time in state.throttle.open_claims.items()
    ]
    if closed := stored - {row["id"] for row in rows}:
        connection.execute(_CLOSE_CLAIMS, {"ids": list(closed)})
    if opened := [row for row in rows if row["id"] not in stored]:
        connection.execute(insert(open_claims), opened)


def _state_of(claim: OpenClaim | None, states: dict[str, _SpeakerState]) -> _SpeakerState | None:
    """Return the state of a claim's speaker, unless the voiceprint that it tests has been erased."""
    state = states.get(claim.speaker) if claim else None
    return state if claim and state and state.enrolled_at == claim.enrolled_at else None


def _count(outcome: Outcome, state: _SpeakerState | None, now: float) -> Verdict | None:
    """Count a new outcome. For an `accept` that cannot stand, return what must replace it."""
    if outcome.record.outcome != Decision.ACCEPT:
        if state and outcome.is_failure:
            state.throttle.fail(outcome.record.time, now)
        return None
    if not state:
        return ERASED
    if refusal := state.throttle.accept(now):
        return refusal
    state.used_at = max(state.used_at, now)
    return None


class Outcomes:
    """Keeps the throttle and the audit trail in step, for all workers."""

    def __init__(self, database: Database, clock: Callable[[], float], max_open_claims: int) -> None:
        self._database = database
        self._clock = clock
        self._max_open_claims = max_open_claims

    def record(self, items: Sequence[OpenClaim | Outcome]) -> list[Verdict | None]:
        """Record the items in order, in one transaction.

        Returns, for each, the refusal of a claim or of an `accept`, or None if it stands.
        """
        claims = [item if isinstance(item, OpenClaim) else item.claim for item in items]
        outcomes = [item for item in items if isinstance(item, Outcome)]
        opening = {item.speaker for item in items if isinstance(item, OpenClaim)}
        deciding = {outcome.claim.speaker for outcome in outcomes if outcome.claim}
        record_ids = [outcome.record.id for outcome in outcomes if outcome.record.outcome != Decision.ACCEPT]
        refusals: list[Verdict | None] = []
        new_records: dict[str, Record] = {}
        with self._database.transaction(write=True) as connection:
            states = _lock_speakers(connection, opening | deciding)
            stored = _read_open_claims(connection, {name: states[name] for name in opening & states.keys()})
            recorded = set(connection.scalars(_RECORDED, {"ids": record_ids}) if record_ids else ())
            now = self._clock()

            for item, claim in zip(items, claims, strict=True):
                state = _state_of(claim, states)
                if isinstance(item, OpenClaim):
                    refusals.append(state.throttle.open(item.id, now, self._max_open_claims) if state else ERASED)
                    continue
                if claim and state:
                    state.throttle.open_claims.pop(claim.id, None)
                    stored.add(claim.id)
                if item.record.id in recorded:
                    connection.execute(_CORRECT_RECORD, {"record": item.record.id, "outcome": item.record.outcome})
                    refusals.append(None)
                    continue
                refusals.append(refusal := _count(item, state, now))
                outcome = refusal.decision if refusal else item.record.outcome
                new_records[item.record.id] = msgspec.structs.replace(item.record, outcome=outcome)

            _save_speakers(connection, {name: states[name] for name in deciding & states.keys()})
            _save_open_claims(connection, states, stored)
            insert_records(connection, new_records.values())
        return refusals
