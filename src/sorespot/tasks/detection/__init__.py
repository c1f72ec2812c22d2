"""Object detection: a photo's answer is any number of boxes, each with a class and a score."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sorespot.core.data import Source
from sorespot.core.model import Recipe
from sorespot.core.passes import ChunkRunner
from sorespot.core.runs.session import Session
from sorespot.core.task import Task
from sorespot.tasks.detection.answers import read_labels
from sorespot.tasks.detection.chosen_classes import with_chosen_classes
from sorespot.tasks.detection.comparison import BoxComparison
from sorespot.tasks.detection.data import Photos, open_photos
from sorespot.tasks.detection.detections import threshold_of_suite
from sorespot.tasks.detection.error_report import BoxErrors
from sorespot.tasks.detection.generation import BoxSearch
from sorespot.tasks.detection.inspection import BoxDraft, BoxInspection
from sorespot.tasks.detection.measures.matching import USUAL_THRESHOLD
from sorespot.tasks.detection.models.detector import Detector
from sorespot.tasks.detection.models.formats import is_detector
from sorespot.tasks.detection.models.loading import load_detector
from sorespot.tasks.detection.object_tests import ObjectOutcomes
from sorespot.tasks.detection.round import BoxRound
from sorespot.tasks.detection.scorecard import BoxScorecard

_NOT_YET = "is not available for a detector."
_NO_NEURONS = f"{_NOT_YET} It reads the neurons behind one answer, and a photo has many."
_REFUSED_OPTIONS = (
    "--audit", "--cost", "--eps", "--far", "--method", "--snr", "--target-prior", "--trials",
)  # fmt: skip
_REFUSED_METHODS = ("datis", "dsa", "mdsa")


class Detection(Task):
    cannot: ClassVar[Mapping[str, str]] = {
        "diagnose": f"{_NOT_YET} `evaluate` gives its kinds of error, and the likely faults of the labels.",
        "explain": f"{_NOT_YET} `evaluate` gives its kinds of error.",
        "repair": f"{_NOT_YET} Train it on the photos of `select` and `generate`, then run `diff`.",
        "drift": f"{_NOT_YET} `select` forecasts its errors on a pool.",
        "estimate": f"{_NOT_YET} Label a random sample of the photos, and run `evaluate`.",
        "compare": f"{_NOT_YET} It has one method of selection.",
        "export": f"{_NOT_YET} Use its own library's exporter, then run `diff` on the two.",
        "neurons": _NO_NEURONS,
        "coverage": _NO_NEURONS,
        **dict.fromkeys(_REFUSED_OPTIONS, f"{_NOT_YET} Leave it out."),
        **dict.fromkeys((*_REFUSED_METHODS, "repair from answers", "unknown classes"), _NOT_YET),
    }
    parts = (BoxComparison, BoxDraft, BoxErrors, BoxInspection, BoxRound, BoxScorecard, BoxSearch, ObjectOutcomes)
    runner = ChunkRunner
    needs_threshold = True

    def recognises(self, model: Any, keys: Mapping[str, Any]) -> bool:
        return is_detector(model, keys)

    def build(self, recipe: Recipe) -> Detector:
        return load_detector(recipe)

    def inputs(self, model: Detector, data: Any, role: str) -> Photos:
        return open_photos(data, role)

    def is_labelled(self, model: Detector, source: Source) -> bool:
        return isinstance(source, Photos) and bool(source.truth)

    def read_first(self, labels: Any, inputs: Source) -> list[Any]:
        assert isinstance(inputs, Photos)
        read_labels(inputs, labels)
        return []

    def open(self, session: Session, data: Any, inputs: Source, trials: Any, is_pool: bool) -> Source:
        assert isinstance(inputs, Photos)
        assert isinstance(session.model, Detector)
        return with_chosen_classes(inputs.without_labels() if is_pool else inputs, session.model)

    def unfitted_threshold(self, source: Source) -> float:
        return threshold_of_suite(source) or USUAL_THRESHOLD
