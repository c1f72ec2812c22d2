import pytest
import torch
from dnn_tip import neuron_coverage as peer

import sorespot
from sorespot.core.neural.coverage import Criteria, covered, scaled


@pytest.mark.parametrize("seed", range(3))
def test_the_five_criteria_agree_with_dnn_tip(seed):
    torch.manual_seed(seed)
    tests, usual = ([torch.randn(count, width) for width in (7, 12)] for count in (5, 9))
    lows, highs = [values.amin(0).numpy() for values in usual], [values.amax(0).numpy() for values in usual]
    ours = covered(tests, torch.cat(usual, 1).amin(0), torch.cat(usual, 1).amax(0), Criteria(0.7, 4, 2))
    theirs = {
        "nc": peer.NAC(0.7),
        "kmnc": peer.KMNC(lows, highs, 4),
        "nbc": peer.NBC(lows, highs, highs, 0),
        "snac": peer.SNAC(highs, highs, 0),
        "tknc": peer.TKNC(2),
    }
    for name, criterion in theirs.items():
        _, profiles = criterion([(scaled(values) if name == "nc" else values).numpy() for values in tests])
        assert float(ours[name].float().mean()) == pytest.approx(profiles.any(0).mean()), name


def test_more_inputs_cover_more_and_the_reference_passes_no_bound(digits):
    few, all_ = (
        sorespot.coverage(digits.card, digits.reference[0][:n], reference=digits.reference).coverage for n in (5, 600)
    )
    assert all(few[name] < all_[name] for name in ("excitable", "kmnc", "tknc"))
    assert all_["nbc"] == all_["snac"] == 0
