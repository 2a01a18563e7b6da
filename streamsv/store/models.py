"""The store's copy of each model that a voiceprint or a watchlist entry needs."""

from sqlalchemy import Connection, delete, exists, insert, select

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.schema import model_files, models, speakers, watchlist

_DROP_UNNEEDED = delete(models).where(*(~exists().where(t.c.model == models.c.id) for t in (speakers, watchlist)))


def keep_model(connection: Connection, model: Bundle) -> str:
    """Store a copy of a model, unless there is one, and return its id."""
    model_id = model.fingerprint()
    if not connection.scalar(select(models).where(models.c.id == model_id)):
        connection.execute(insert(models).values(id=model_id))
        files = [{"model": model_id, "name": name, "data": data} for name, data in model.files.items()]
        connection.execute(insert(model_files), files)
    return model_id


def stored_model(connection: Connection, model_id: str) -> Bundle:
    """Read a model's copy, and check it against its id."""
    query = select(model_files.c.name, model_files.c.data).where(model_files.c.model == model_id)
    bundle = Bundle({row.name: row.data for row in connection.execute(query)})
    if bundle.fingerprint() != model_id:
        raise InputError(f"the store's copy of model {model_id} is damaged")
    return bundle


def drop_unneeded_models(connection: Connection) -> None:
    """Delete the models that no voice needs any more."""
    connection.execute(_DROP_UNNEEDED)
