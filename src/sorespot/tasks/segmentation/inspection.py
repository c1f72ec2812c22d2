"""For `check` and `init`: whether a segmenter's card suits it, by trying others on labelled pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe
from sorespot.core.passes import ChunkRunner
from sorespot.core.preflight import Finding, Problem
from sorespot.core.runs.report import Section
from sorespot.features.check.inspection import CheckedData, Inspection
from sorespot.features.init.drafting import Drafted
from sorespot.tasks.segmentation.data import Pictures, open_pictures
from sorespot.tasks.segmentation.data.masks import IGNORED, MaskFile, spread_sample, stored_values
from sorespot.tasks.segmentation.models import Segmenter, load_segmenter
from sorespot.tasks.segmentation.overlays import TILES, Overlays
from sorespot.tasks.segmentation.rivals import Trial, tried
from sorespot.tasks.segmentation.segmented import Segmented, SegmenterRunner

_MASKS_LOOKED_AT = 32


class MaskInspection(Inspection):
    measure = "mIoU"
    next = ("measure it", "evaluate")

    def __init__(self, runner: SegmenterRunner) -> None:
        super().__init__(runner)
        self._seen: list[Segmented] = []

    def examined(self, source: Source, use_labels: bool) -> Finding:
        assert isinstance(source, Pictures)
        if not (use_labels and source.masks):
            rows = self.runner.sample(source, TILES, "check")
            self._seen.append(Segmented.of(self.runner, source.without_masks(), rows, is_judged=False))
            return Finding(None, len(rows), [])
        trial = tried(self.runner, source)
        self._seen.append(trial.card.seen)
        return Finding(trial.miou, len(trial.card), [*trial.corrections, *_problems_left(trial)])

    def scores(self, score: float | None, threshold: object) -> dict[str, object]:
        return {"miou": score}

    def summary(self) -> dict[str, Any]:
        return {"classes": self.runner.subject.names}

    def notes(self) -> list[str]:
        is_corrected = any(seen.runner.subject is not self.runner.subject for seen in self._seen)
        return ["The figure and the pictures are with the corrections below."] if is_corrected else []

    def sections(self, checked: Sequence[CheckedData]) -> list[Section]:
        def section(role: str, seen: Segmented) -> Section:
            overlays = Overlays(seen.pictures, {"model": seen})
            return Section(
                f"Its masks of the {role}", overlays.legend(), tiles=lambda: overlays.tiles(seen.rows, _no_text)
            )

        return [section(data.role, seen) for data, seen in zip(checked, self._seen)]


def _no_text(row: int) -> str:
    return ""


def _problems_left(trial: Trial) -> list[Problem]:
    problems = []
    if unanswered := int((~trial.card.answered).sum()):
        problems.append(Problem("nan", f"the model has no answer to {unanswered} of {len(trial.card)} pictures tried."))
    if misfit := trial.card.misfit():
        problems.append(Problem("chance", misfit.words("it")))
    return problems


def _unjudged_value(pictures: Pictures) -> int | None:
    """The one value in the masks that is of no class, if there is just one, and it is not the usual."""
    masks = [mask for mask in pictures.masks.values() if isinstance(mask, MaskFile) and not mask.coding.colours]
    files = islice(spread_sample([mask.path for mask in masks], _MASKS_LOOKED_AT), _MASKS_LOOKED_AT)
    values = {value for file in files for value in np.unique(stored_values(file)).tolist()}
    first = pictures.coding.reduce_labels
    classes = len(pictures.coding.names)
    strays = values - set(range(first + classes)) - ({IGNORED} if classes > 2 else set())
    has_several_classes = len(values - strays) > 1
    return strays.pop() if len(strays) == 1 and has_several_classes else None


@dataclass
class MaskDraft(Drafted):
    model: Segmenter
    score: float | None
    notes: list[str]

    @classmethod
    def of(cls, recipe: Recipe, data: Any, seed: int, noticed: notices.Notices) -> Self:
        segmenter = load_segmenter(recipe)
        pictures = None if data is None else open_pictures(data, segmenter.coding)
        if not pictures or not pictures.masks:
            notices.skip("the card", "no masks were given, so it was not tried against any")
            return cls(segmenter, None, [])
        notes = []
        if segmenter.card.ignore is None and (value := _unjudged_value(pictures)) is not None:
            segmenter = segmenter.amended({"ignore": value})
            pictures = open_pictures(data, segmenter.coding)
            notes.append(f"The masks' value {value} is of no class, so the card ignores it.")
        trial = tried(ChunkRunner(segmenter, seed, cached=True), pictures, is_drafting=True)
        for problem in _problems_left(trial):
            raise InputError(f"{segmenter.name}: {problem.message} No card was written.")
        for problem in trial.corrections:
            notes.append(f"Corrected by trial on the data: the {problem.kind}. Compare it with the training code.")
        return cls(trial.card.seen.runner.subject, trial.miou, notes)

    def card_bytes(self, folder: Path | None) -> bytes:
        return self.model.card.text(folder)
