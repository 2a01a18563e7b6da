"""Getting erased keys out of PostgreSQL's files. SQLite overwrites a deleted row by itself.

VACUUM leaves a dead row's bytes in its page. VACUUM FULL shuts readers out while it works, and keeps any row that an
open snapshot could see. So the live keys are copied to a new table while claims go on, and the two change places.
"""

from sqlalchemy import select, text, update

from streamsv.store.database import Database
from streamsv.store.schema import site

_COPY = (
    "CREATE TABLE data_keys_copy (LIKE data_keys INCLUDING ALL)",
    "ALTER TABLE data_keys_copy ALTER COLUMN wrapped SET STATISTICS 0",  # The planner's samples would keep keys.
    "INSERT INTO data_keys_copy SELECT * FROM data_keys",
)
_SAME_RIGHTS = text("""
    SELECT format(
        'GRANT %s ON data_keys_copy TO %s', privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
    )
    FROM pg_class, aclexplode(relacl) WHERE oid = 'data_keys'::regclass
    UNION ALL
    SELECT format('ALTER TABLE data_keys_copy OWNER TO %s', relowner::regrole)
    FROM pg_class WHERE oid = 'data_keys'::regclass
""")
_SWAP = (
    "SET LOCAL lock_timeout = '50ms'",  # Claims queue behind a lock that is waited for, so give up soon.
    "DROP TABLE data_keys",
    "ALTER TABLE data_keys_copy RENAME TO data_keys",
    "ALTER INDEX data_keys_copy_pkey RENAME TO data_keys_pkey",
)


def scrub_keys(database: Database) -> None:
    """Replace the table of keys, if any were erased since the last time. Raises StoreError if it is in use for long."""
    if database.is_sqlite:
        return
    with database.transaction(write=True) as connection:
        if not connection.scalar(select(site.c.needs_scrub).where(site.c.needs_scrub).with_for_update()):
            return
        for statement in _COPY:
            connection.exec_driver_sql(statement)
        for statement in (*connection.scalars(_SAME_RIGHTS), *_SWAP):
            connection.exec_driver_sql(statement)
        connection.execute(update(site).values(needs_scrub=False))
