"""Other cards that may suit a segmenter better: its normalisation, the order of its channels, and its size."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.preflight import Problem
from sorespot.core.preflight.normalisations import USUAL_NORMALISATIONS
from sorespot.core.preflight.problems import as_toml
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.resampling import Estimated, draws_of
from sorespot.tasks.segmentation.data import Pictures
from sorespot.tasks.segmentation.models import Runnable, Segmenter
from sorespot.tasks.segmentation.scorecard import MaskScorecard
from sorespot.tasks.segmentation.segmented import Segmented, SegmenterRunner

_PICTURES = 24
_HEAT = 4  # the pictures that every rival is tried on
_LEAST_GAIN = 0.03  # of mIoU
# More contrast or another size can flatter a sound model too. To refute its card, a rival must do one of these:
_FAR_BETTER = 1.25  # multiply mIoU by this
_MOST_LEFT = 0.5  # or leave only this share of its shortfall
_ENOUGH = 10_000  # observations: a wrong card shows in every picture, so no unseen one need be allowed for
_MOST_CORRECTIONS = 3
_NORMALISATIONS = ("plain 0..1", "ImageNet's", "-1..1", "0..255", "Caffe's")
_USUAL_SIDES = (256, 512)
_SHRINKING = 0.5  # of a picture's sides


@dataclass(frozen=True)
class Trial:
    card: MaskScorecard
    """With every correction."""
    corrections: list[Problem]

    @property
    def miou(self) -> float:
        return self.card.measure("miou")


def _rivals(segmenter: Segmenter, pictures: Pictures) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each setting, with the keys of [image] that change it."""
    spec = segmenter.card.image
    for keys in (USUAL_NORMALISATIONS[name] for name in _NORMALISATIONS):
        usual = keys | {"mean": tuple(keys["mean"]), "std": tuple(keys["std"])}
        if len(usual["mean"]) <= spec.channels and spec.model_copy(update=usual) != spec:
            yield "normalisation", usual
    if spec.channels == 3:
        yield "channel order", {"channel_order": "bgr" if spec.channel_order == "rgb" else "rgb"}
    if not spec.size:
        width, height = np.median(pictures.sizes[pictures.readable], 0) * _SHRINKING
        halved = max(1, round(height)), max(1, round(width))
        yield from (("size", {"size": size}) for size in dict.fromkeys([*zip(_USUAL_SIDES, _USUAL_SIDES), halved]))


def _scorecard(runner: SegmenterRunner, pictures: Pictures, rows: np.ndarray) -> MaskScorecard:
    return MaskScorecard(Segmented.of(runner, pictures, rows), Clusters.independent(len(pictures)))


def _under(card: MaskScorecard, keys: Mapping[str, Any], rows: np.ndarray) -> MaskScorecard | None:
    """None where the model does not run so. What it fails on then is no fault of the data."""
    runner = card.seen.runner
    skipped = dict(card.source.skipped)
    with suppress(InputError):
        return _scorecard(replace(runner, subject=runner.subject.amended({"image": keys})), card.source, rows)
    card.source.skipped = skipped
    return None


def _corrected(card: MaskScorecard, is_drafting: bool) -> tuple[MaskScorecard, Problem] | None:
    """The best rival of a short heat, if the whole sample shows it to be clearly better."""
    heat = card[np.flatnonzero(card.answered)[:: max(1, len(card) // _HEAT)]]
    entrants = [(*rival, _under(card, rival[1], heat.rows)) for rival in _rivals(card.seen.runner.subject, card.source)]
    scores = [other.measure("miou") if other else 0 for *_, other in entrants]
    if max(scores, default=0) < heat.measure("miou") + _LEAST_GAIN:
        return None
    setting, keys, _ = entrants[int(np.argmax(scores))]
    if not (rival := _under(card, keys, card.rows)):
        return None
    before, after = (side.drawn("miou", None, draws_of(card.clusters, 0)) for side in (card, rival))
    change = Estimated.of(after - before, len(card), _ENOUGH, "mIoU")
    evidence = f"mIoU on {len(card)} pictures is {before[0]:.1%}, and would be {after[0]:.1%}"
    if after[0] < before[0] + _LEAST_GAIN:
        return None
    if change.low <= 0:
        notices.skip(setting, f"{evidence} with {as_toml(dict(keys))}, but chance could do that")
        return None
    is_refuted = after[0] >= _FAR_BETTER * before[0] or 1 - after[0] <= _MOST_LEFT * (1 - before[0])
    if not is_refuted and not (is_drafting and setting == "size"):
        notices.skip(setting, f"{evidence} with {as_toml(dict(keys))} (compare the training code)")
        return None
    message = f"the {setting} looks wrong: {evidence}. Set under [image] in the card: {as_toml(dict(keys))}"
    return rival, Problem(setting, message, {"image": keys})


def tried(runner: SegmenterRunner, pictures: Pictures, is_drafting: bool = False) -> Trial:
    """The model on a sample of the labelled pictures, under the card that suits it best.

    A card that `is_drafting` has no size yet, and takes any that does clearly better.
    """
    card = _scorecard(runner, pictures, runner.sample(pictures, _PICTURES, "check", pictures.labelled_rows))
    corrections: list[Problem] = []
    while isinstance(runner.subject, Runnable) and len(corrections) < _MOST_CORRECTIONS:
        if not (found := _corrected(card, is_drafting)):
            break
        card, problem = found
        corrections.append(problem)
    return Trial(card, corrections)
