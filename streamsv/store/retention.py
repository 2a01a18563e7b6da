"""The time that automatic retention goes by, so that a jump of the clock erases nothing.

It follows the clock in steps of a day at most. A longer gap may be a stop or a wrong clock, which look alike, so the
time is not taken on trust: it catches up at twice the clock's pace.
"""

import logging

from sqlalchemy import func, select, update

from streamsv.store.database import Database
from streamsv.store.schema import audit, site, speakers

log = logging.getLogger(__name__)

DAY = 86_400
_CATCH_UP = 2


def retention_time(database: Database, now: float) -> float:
    """Move the store's retention time toward `now`, and return it. Both are seconds since 1970."""
    with database.transaction(write=True) as connection:
        query = select(site.c.retention_time, site.c.retention_checked_at).with_for_update()
        trusted, checked_at = connection.execute(query).one()
        if trusted is None:
            latest_use = connection.scalar(select(func.max(speakers.c.used_at)))
            latest_record = connection.scalar(select(audit.c.time).order_by(audit.c.id.desc()).limit(1))
            trusted = checked_at = max(latest_use or 0, latest_record or 0) or now

        if now - trusted <= DAY:
            trusted = max(trusted, now)
        elif 0 <= now - checked_at <= DAY:
            trusted = min(trusted + _CATCH_UP * (now - checked_at), now)
        connection.execute(update(site).values(retention_time=trusted, retention_checked_at=now))

    if now - trusted > DAY:
        log.warning(
            "retention is %.0f days behind the clock, after a long stop or a jump; "
            "if the clock is right, `streamsv speakers purge` catches up",
            (now - trusted) / DAY,
        )
    return min(trusted, now)


def trust_clock(database: Database, now: float) -> None:
    """Take `now` for the retention time, as an operator has purged by it."""
    with database.transaction(write=True) as connection:
        connection.execute(update(site).values(retention_time=now, retention_checked_at=now))
