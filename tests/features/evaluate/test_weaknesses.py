import numpy as np
import pytest
from scripted import numbered, saying

import sorespot

Y = np.arange(800) % 2
IS_MONO = np.arange(800) % 8 < 4


def verdict(answers):
    data = {"x": numbered(800), "y": Y, "type": np.where(IS_MONO, "mono", "poly")}
    return str(sorespot.evaluate(saying(answers, 2), data, by="type", cluster="none")).splitlines()[0]


def test_a_class_that_fails_in_one_group_is_in_the_headline():
    """The other class fails as often in the other group, so that both groups have the same accuracy."""
    is_wrong = ((Y == 1) == IS_MONO) & (np.arange(800) // 8 % 10 < np.where(Y == 1, 4, 3))
    assert 'It finds 60% of "1" where type is mono, and 100% where it is poly.' in verdict(Y ^ is_wrong)


@pytest.mark.parametrize("seed", range(3))
def test_errors_at_random_give_no_such_headline(seed):
    assert "where type is" not in verdict(Y ^ (np.random.default_rng(seed).random(800) < 0.2))
