"""Recording decisions: the audit trail, the count of failed claims, and a last check before an `accept` is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select, update

from streamsv.store.audit import Audit, AuditEntry
from streamsv.store.database import Database
from streamsv.store.schema import speakers
from streamsv.verify.outcomes import Decision

MAX_FAILURES = 5
THROTTLE_SECONDS = 600

_STATES = (
    select(speakers.c.id, speakers.c.enrolled_at, speakers.c.failures, speakers.c.throttled_until, speakers.c.used_at)
    .where(speakers.c.id.in_(bindparam("names", expanding=True)))
    .order_by(speakers.c.id)
    .with_for_update()
)
_UPDATE = update(speakers).where(speakers.c.id == bindparam("name"))


class Outcome(NamedTuple):
    deed: AuditEntry
    tested: float | None = None
    """If a voiceprint was tested, its `enrolled_at`."""


def _count(state: dict[str, Any], outcome: str, now: float) -> None:
    """MAX_FAILURES in a row within THROTTLE_SECONDS throttle the speaker for as long. An accept resets the count."""
    if outcome == Decision.ACCEPT:
        state |= {"failures": [], "used_at": now}
    elif outcome in (Decision.REJECT, Decision.INCONCLUSIVE):
        state["failures"] = [*(time for time in state["failures"] if now - time < THROTTLE_SECONDS), now]
        if len(state["failures"]) >= MAX_FAILURES:
            state |= {"failures": [], "throttled_until": now + THROTTLE_SECONDS}


class Outcomes:
    def __init__(self, database: Database, audit: Audit, clock: Callable[[], float]) -> None:
        self._database, self._audit, self._clock = database, audit, clock

    def record(self, outcomes: Sequence[Outcome]) -> list[bool]:
        """In one transaction. For each, whether it stands: an `accept` on a voiceprint since erased does not."""
        now, deeds = self._clock(), []
        with self._database.transaction(write=True) as connection:
            names = list({deed.subject for deed, tested in outcomes if tested is not None})
            states = {row.id: row._asdict() for row in connection.execute(_STATES, {"names": names})} if names else {}
            for deed, tested in outcomes:
                if (state := states.get(deed.subject)) and state["enrolled_at"] == tested:
                    _count(state, deed.outcome, now)
                elif deed.outcome == Decision.ACCEPT:
                    deed = deed._replace(outcome=Decision.NOT_ENROLLED)
                deeds.append(deed)
            if states:
                connection.execute(_UPDATE, [{"name": state.pop("id"), **state} for state in states.values()])
            self._audit.write(connection, deeds)
        return [deed is outcome.deed for deed, outcome in zip(deeds, outcomes, strict=True)]
