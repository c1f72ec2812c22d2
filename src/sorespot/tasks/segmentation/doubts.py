"""Whether a segmenter's masks have anything to do with the labels, and if not, the likely cause."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from sorespot.core.chance import Misfit
from sorespot.core.errors import first_few
from sorespot.core.stats.rates import mean_over_classes
from sorespot.core.store import Records
from sorespot.tasks.segmentation.counts import confusion_of, ious_of

_FEWEST_PICTURES = 10
_SHUFFLES = 4
_NO_SKILL = 0.05  # the share of the way from chance to perfect
_SOUND_MIOU = 0.8  # from here on the masks fit, even if all pictures have the same one
_RENAMED_GAIN = 0.2  # of mIoU, that another order of the classes must add


def _miou(confusion: np.ndarray) -> float:
    return float(np.nan_to_num(mean_over_classes(ious_of(confusion))))


def _by_chance(truth: np.ndarray, answers: np.ndarray, classes: int) -> float:
    """The mIoU of the model's masks on other pictures than their own. Scenes of one layout make that high."""
    order = np.random.default_rng(0).permutation(len(truth))
    others = (np.roll(order, step) for step in range(1, _SHUFFLES + 1))
    return _miou(np.sum([confusion_of(truth[order], answers[other], classes) for other in others], 0))


def _another_order(confusion: np.ndarray, names: Sequence[str]) -> Misfit | None:
    square = confusion[:, : len(names)]
    overlaps = square / (square.sum(1)[:, None] + square.sum(0) - square).clip(1)
    outputs = linear_sum_assignment(overlaps, maximize=True)[1]
    own = _miou(confusion)
    renamed = _miou(confusion[:, [*outputs, len(names)]])
    if renamed < own + _RENAMED_GAIN:
        return None
    commonest = [label for label in np.argsort(-square.sum(1), kind="stable") if square[label].any()]
    moved = [f"its {names[outputs[at]]} is the data's {names[at]}" for at in commonest if outputs[at] != at]
    return Misfit(
        f"has an mIoU of about {own:.0%}, and would have {renamed:.0%} under other names",
        f"Its classes seem to be in another order: {first_few(moved, 3)}. A mask's value must be the number of the "
        "model's output. If masks count from 1, put reduce_labels = true in the card; if they count from 0, false.",
    )


def _sole_class(pixels: np.ndarray, names: Sequence[str]) -> str | None:
    return names[int(pixels.argmax())] if np.count_nonzero(pixels) == 1 else None


def misfit_of(records: Records, miou: float, names: Sequence[str]) -> Misfit | None:
    """From the counts of the answered pictures. None where the model shows some skill."""
    if labelled := _sole_class(records["labelled"].sum(0), names):
        return Misfit(
            f'cannot be measured on masks whose every judged pixel is "{labelled}"',
            "The other classes may be ignored by the card, or be saved where they are not read, as in alpha.",
        )
    if said := _sole_class(records["said"].sum(0), names):
        return Misfit(
            f'is no better than chance: it answers "{said}" to every pixel',
            "Check its weights, its preprocessing and its threshold. `sorespot check` tries other cards.",
        )
    truth, answers = records["glimpses"].swapaxes(0, 1)
    if len(truth) < _FEWEST_PICTURES or miou >= _SOUND_MIOU:
        return None
    confusion = confusion_of(truth, answers, len(names))
    if renamed := _another_order(confusion, names):
        return renamed
    chance = _by_chance(truth, answers, len(names))
    if max(miou, _miou(confusion)) - chance > _NO_SKILL * (1 - chance) or chance >= _SOUND_MIOU:
        return None
    return Misfit(
        f"is no better than chance: its mIoU is {miou:.1%}, and {chance:.1%} against other pictures' masks",
        "The predictions or the masks may be of another split, or the weights or the preprocessing may be wrong. "
        "`sorespot check` tries other cards.",
    )
