import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sorespot.core.data.sampling import stratified_order


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(0, 99))
def test_every_start_has_each_class_and_is_in_proportion(sizes, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    order = stratified_order(y, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(y)))
    for count in range(len(sizes), len(y) + 1):
        drawn = np.bincount(y[order[:count]], minlength=len(sizes))
        assert drawn.min() >= 1
        assert np.abs(drawn - count * np.array(sizes) / len(y)).max() <= len(sizes)


def test_within_a_class_every_row_is_as_likely():
    y, generator = np.arange(20) // 10, np.random.default_rng(0)
    drawn = np.concatenate([stratified_order(y, generator)[:6] for _ in range(2000)])
    assert np.allclose(np.bincount(drawn) / 2000, 0.3, atol=0.04)
