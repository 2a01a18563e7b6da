"""`streamsv key`"""

from typer import Typer

from streamsv.cli.options import Config, Data, user
from streamsv.cli.stored import open_store

app = Typer(no_args_is_help=True, help="The key that voiceprints are encrypted with.")


@app.command()
def rotate(data: Data = None, config: Config = None) -> None:
    """Move every voiceprint to a new key: the first in the setting `key`, or else one made now. Calls go on."""
    with open_store(config, data) as store:
        print(f"every voiceprint is now under key {store.rotate_key(user())}")
        if file := store.vault.keyring.file:
            print(f"back up {file}; its later lines are earlier keys, to delete once no backup needs them")
