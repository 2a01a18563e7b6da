"""A WeSpeaker or 3D-Speaker network, run by ONNX Runtime. It needs the `neural` extra."""

from pathlib import Path
from typing import Any

import numpy as np
import soxr

from streamsv.audio import RATE
from streamsv.errors import InputError

_NETWORK_RATE = 16_000
_N_BANDS = 80
_SHORTEST = RATE  # samples; less is repeated to fill a second
_NO_EXTRA = "a second opinion needs ONNX Runtime: install streamsv with its [neural] extra"


def find_network(name: str) -> np.ndarray:
    """Return the bytes of an ONNX file, given its path, its folder, or its repository on the Hugging Face hub."""
    path = Path(name)
    if not path.exists():
        path = _download(name)
    files = sorted(path.rglob("*.onnx")) if path.is_dir() else [path]
    if len(files) != 1:
        raise InputError(f"{name} holds {len(files)} ONNX files; give the path of one, under {path}")
    return np.fromfile(files[0], np.uint8)


def _download(name: str) -> Path:
    if name.count("/") != 1 or name.lower().endswith(".onnx"):
        raise InputError(f"there is no file or folder {name}, and it is not a hub name such as OWNER/MODEL")
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise InputError(_NO_EXTRA) from error
    try:
        return Path(snapshot_download(name, allow_patterns="*.onnx"))
    except Exception as error:  # the hub's errors and its HTTP library's share no base
        raise InputError(f"there is no file or folder {name}, and the hub did not give it: {error}") from error


class LargeNetwork:
    """From 80 Kaldi filter banks at 16 kHz, less their mean, to an embedding. Safe to use from several threads."""

    def __init__(self, onnx: np.ndarray) -> None:
        try:
            import kaldi_native_fbank
            import onnxruntime
        except ImportError as error:
            raise InputError(_NO_EXTRA) from error
        self._kaldi: Any = kaldi_native_fbank
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(onnx.tobytes(), options, providers=["CPUExecutionProvider"])
            self.embed(np.random.default_rng(0).integers(-999, 999, 2 * RATE))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"not an ONNX speaker network that reads {_N_BANDS} filter banks: {error}") from error

    def embed(self, samples: np.ndarray) -> np.ndarray:
        """Embed samples at 8 kHz. The vector's length is their seconds, so that such vectors add."""
        options = self._kaldi.FbankOptions()
        options.frame_opts.dither = 0
        options.mel_opts.num_bins = _N_BANDS
        bank = self._kaldi.OnlineFbank(options)
        filled = np.resize(samples, max(len(samples), _SHORTEST))
        bank.accept_waveform(_NETWORK_RATE, soxr.resample(filled.astype(np.float32), RATE, _NETWORK_RATE).tolist())
        bank.input_finished()
        bands = np.stack([bank.get_frame(n) for n in range(bank.num_frames_ready)])
        (voice,) = self._session.run(None, {self._session.get_inputs()[0].name: (bands - bands.mean(0))[None]})[-1]
        if voice.ndim != 1 or not 0 < (length := np.linalg.norm(voice)) < np.inf:
            raise InputError("the large network gave no usable embedding")
        return (voice * (len(samples) / RATE / length)).astype(np.float32)
