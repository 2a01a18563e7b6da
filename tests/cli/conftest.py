import sys
from collections import namedtuple

import pytest

from streamsv.cli.main import main

Outcome = namedtuple("Outcome", "code out err")


@pytest.fixture
def streamsv(monkeypatch, capsys, tmp_path):
    """Runs a command, in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamsv", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Outcome(exit.value.code, *capsys.readouterr())

    return run
