import re
from pathlib import Path

import pytest

from streamsv.errors import InputError
from streamsv.settings import Settings, load_settings


def test_the_command_line_wins_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "streamsv.toml"
    file.write_text('max_calls = 1\nphi = 0.1\nidle_seconds = 1\nmodel = "ours"\n', encoding="utf-8-sig")
    monkeypatch.setenv("STREAMSV_PHI", "0.2")
    monkeypatch.setenv("STREAMSV_MAX_CALLS", "2")
    monkeypatch.setenv("STREAMSV_ALLOW", "10.0.0.0/8, 192.168.0.4")
    settings = load_settings(file, phi=0.3, allow=[], http=None)
    assert (settings.idle_seconds, settings.max_calls, settings.phi) == (1, 2, 0.3)
    assert settings.allow == ("10.0.0.0/8", "192.168.0.4")
    assert settings.model == tmp_path / "ours"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("max_cals = 3", "max_cals"), ("max_calls = 0", "max_calls"), ("model = 3", "model"), ("max_calls =", "line 1")],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=cause):
        load_settings(tmp_path / "bad.toml")


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(Settings.__struct_fields__)
