import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.matmul import affine, pack


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 50), st.integers(0, 999))
def test_is_the_plain_product_and_each_row_stands_alone(n_rows, n_in, n_out, seed):
    rng = np.random.default_rng(seed)
    x, weights, bias = (rng.standard_normal(s, np.float32) for s in ((n_rows, n_in), (n_in, n_out), n_out))
    out = affine(x, pack(weights, bias))
    np.testing.assert_allclose(out[:, :n_out], x @ weights + bias, atol=1e-4)
    assert np.array_equal(affine(x[-1:], pack(weights, bias)), out[-1:])


def test_short_rows_are_refused_and_not_read_past():
    with pytest.raises(ValueError, match="shorter"):
        affine(np.zeros((2, 3), np.float32), pack(np.zeros((4, 4))))
