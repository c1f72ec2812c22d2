"""Semantic segmentation: a picture's answer is a class for each of its pixels."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sorespot.core.data import Source
from sorespot.core.model import Recipe, Subject
from sorespot.core.passes import ChunkRunner
from sorespot.core.task import Task
from sorespot.tasks.segmentation.comparison import MaskComparison
from sorespot.tasks.segmentation.data import Pictures, open_pictures, read_answers
from sorespot.tasks.segmentation.error_report import MaskErrors
from sorespot.tasks.segmentation.generation import MaskSearch
from sorespot.tasks.segmentation.inspection import MaskDraft, MaskInspection
from sorespot.tasks.segmentation.models import Segmenter, is_segmenter, load_segmenter
from sorespot.tasks.segmentation.region_tests import RegionOutcomes
from sorespot.tasks.segmentation.round import MaskRound
from sorespot.tasks.segmentation.scorecard import MaskScorecard

_NOT_YET = "is not available for a segmenter."
_NO_NEURONS = f"{_NOT_YET} It reads the neurons behind one answer, and a picture has one for each pixel."
_REFUSED_OPTIONS = (
    "--audit", "--cost", "--eps", "--far", "--method", "--snr", "--target-prior", "--trials",
)  # fmt: skip
_REFUSED_METHODS = ("datis", "dsa", "mdsa")
_ROLES_WITHOUT_LABELS = ("pool", "train")


class Segmentation(Task):
    cannot: ClassVar[Mapping[str, str]] = {
        "diagnose": f"{_NOT_YET} `evaluate` gives its kinds of error, and the likely faults of the masks.",
        "explain": f"{_NOT_YET} `evaluate` gives its kinds of error.",
        "repair": f"{_NOT_YET} Train it on the pictures of `select` and `generate`, then run `diff`.",
        "estimate": f"{_NOT_YET} Label a random sample of the pictures, and run `evaluate`.",
        "compare": f"{_NOT_YET} It has one method of selection.",
        "export": f"{_NOT_YET} Use its own library's exporter, then run `diff` on the two.",
        "neurons": _NO_NEURONS,
        "coverage": _NO_NEURONS,
        **dict.fromkeys((*_REFUSED_METHODS, "repair from answers", "unknown classes", "weak slices"), _NOT_YET),
        **dict.fromkeys(_REFUSED_OPTIONS, f"{_NOT_YET} Leave it out."),
    }
    parts = (
        MaskComparison, MaskDraft, MaskErrors, MaskInspection, MaskRound, MaskScorecard, MaskSearch, RegionOutcomes,
    )  # fmt: skip
    runner = ChunkRunner

    def recognises(self, model: Any, keys: Mapping[str, Any]) -> bool:
        return is_segmenter(model, keys)

    def build(self, recipe: Recipe) -> Segmenter:
        return load_segmenter(recipe)

    def inputs(self, model: Segmenter, data: Any, role: str) -> Pictures:
        return open_pictures(data, model.coding, with_masks=role not in _ROLES_WITHOUT_LABELS)

    def is_labelled(self, model: Segmenter, source: Source) -> bool:
        return isinstance(source, Pictures) and bool(source.masks)

    def read_first(self, labels: Any, inputs: Source) -> list[Any]:
        assert isinstance(inputs, Pictures)
        inputs.add_masks(read_answers(inputs, labels))
        return []

    def viewer(self, model: Segmenter) -> Subject:
        return model.viewer()
