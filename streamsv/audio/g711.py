"""ITU-T G.711: the 16-bit sample that each of the 256 codes stands for."""

import numpy as np


def _mu_law() -> np.ndarray:
    code = np.arange(256) ^ 0xFF
    size = ((((code & 15) << 3) + 132) << ((code >> 4) & 7)) - 132
    return np.where(code & 0x80, -size, size).astype(np.int16)


def _a_law() -> np.ndarray:
    code = np.arange(256) ^ 0x55
    segment = (code >> 4) & 7
    size = ((code & 15) << 4) + 8
    size = np.where(segment, (size + 256) << np.maximum(segment - 1, 0), size)
    return np.where(code & 0x80, size, -size).astype(np.int16)


MU_LAW = _mu_law()
A_LAW = _a_law()
