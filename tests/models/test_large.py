import numpy as np
import pytest

from streamsv.errors import InputError
from streamsv.models.large import LargeNetwork, find_network
from tests.support.large import toy_network
from tests.support.speech import speech


@pytest.mark.parametrize("n_samples", [100, 24_000])
def test_an_embedding_is_as_long_as_its_speech(n_samples):
    embedding = LargeNetwork(toy_network()).embed(speech("john")[8000:][:n_samples])
    assert np.linalg.norm(embedding) == pytest.approx(n_samples / 8000, rel=1e-4)


@pytest.mark.parametrize("onnx", [toy_network(n_bands=40), np.zeros(99, np.uint8)])
def test_another_kind_of_file_is_refused(onnx):
    with pytest.raises(InputError, match="not an ONNX speaker network"):
        LargeNetwork(onnx)


def test_a_network_is_found_by_file_folder_or_hub_name(tmp_path, monkeypatch):
    toy_network().tofile(tmp_path / "a.onnx")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"maker/net": tmp_path}[name])
    for name in (tmp_path / "a.onnx", tmp_path, "maker/net"):
        assert np.array_equal(find_network(str(name)), toy_network())
    toy_network().tofile(tmp_path / "b.onnx")
    for name, cause in ((tmp_path, "2 ONNX files"), ("maker/other", "hub did not"), ("nets/c.onnx", "not a hub name")):
        with pytest.raises(InputError, match=cause):
            find_network(str(name))
