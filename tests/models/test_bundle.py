import io
import json

import numpy as np
import pytest

from streamsv.errors import InputError
from streamsv.models.bundle import SHIPPED, Bundle
from streamsv.verify.model import Model


@pytest.fixture
def folder(model, tmp_path):
    model.bundle.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_is_the_same_model(model, folder):
    assert Model.load(folder).id == model.id


def test_the_shipped_model_is_small_and_holds_only_arrays_and_json():
    assert {file.suffix for file in SHIPPED.iterdir()} == {".npy", ".json"}
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 10_000_000


def test_a_model_is_never_overwritten(model, folder):
    with pytest.raises(InputError, match="not an empty folder"):
        model.bundle.save(folder)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cohort.npy", b"\x93NUMPY", "cohort.npy does not match"),
        ("cohort.npy", None, "cohort.npy"),
        ("model.json", b"{", "damaged"),
        ("model.json", json.dumps({"format": 2, "sha256": {}}).encode(), "format 2"),
        ("model.json", json.dumps({"format": 1, "sha256": {"../x.npy": ""}}).encode(), "lists a file"),
        ("model.json", json.dumps({"format": 1, "sha256": {}}).encode(), "no readable"),
    ],
)
def test_damage_is_named(folder, name, content, cause):
    (folder / name).unlink()
    if content:
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Model.load(folder)


@pytest.mark.parametrize("array", [np.array([{}], object), np.array([np.nan])])
def test_pickles_and_nan_are_refused(model, array):
    np.save(file := io.BytesIO(), array)
    with pytest.raises(InputError, match="cohort"):
        Model(Bundle({**model.bundle.files, "cohort.npy": file.getvalue()}))
