"""Faults of a line, for training. Each takes float32 sound at an RMS of 1, and draws its own severity."""

from collections.abc import Callable

import numpy as np

Fault = Callable[[np.ndarray, np.random.Generator], np.ndarray]
