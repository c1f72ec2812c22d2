"""The search for a model with a head, where a test is an input that gets a wrong answer."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import label_groups
from sorespot.core.data.stored import FittedArray
from sorespot.core.matching import clusters_among
from sorespot.core.model import Subject
from sorespot.core.runs.folder import Files
from sorespot.core.runs.report import Next, Report
from sorespot.features.generate.campaign import Suite, run_campaign
from sorespot.features.generate.causes import Cause, find_causes
from sorespot.features.generate.mildness import Mildness
from sorespot.features.generate.recognition import Recognition
from sorespot.features.generate.report import Tests
from sorespot.features.generate.row_questions import described_causes, recognition_of
from sorespot.features.generate.searching import Searched, SearchRequest
from sorespot.features.generate.weaknesses import sizes, weaknesses

_SCAN_SEEDS = 200  # at an effort of 1
_SCAN_SECONDS = 20  # the same
_SCAN_PASSES = 3  # over the data, that a large model's search may cost: a scan of a few photos should be quick
_LEAST_SCAN_SECONDS = 7
_PASSES = 300  # for each seed
_PASSES_IF_LARGE = 60


def _summary_of(cause: Cause) -> dict[str, Any]:
    undone = cause.undone and asdict(cause.undone)
    return {
        "size": len(cause.members),
        "layer": cause.layer,
        "neurons": cause.neurons,
        "undone": undone,
        "description": cause.description,
    }


def _mildness(request: SearchRequest, suite: Suite, y: np.ndarray) -> Mildness | None:
    if request.bound.kind != "natural" or not suite.searched:
        return None
    if suite.partial:
        notices.skip("how mild the failures are", "the search stopped before it had tried each part of the ranges")
        return None
    clusters = clusters_among(request.runner.local, request.seeds, suite.seed_rows, request.cluster, y)
    return Mildness.of(suite.seed_rows, clusters, suite.tests["row"], suite.tests["strength"])


@dataclass
class RowSearch(Searched):
    tests: Tests

    def __post_init__(self) -> None:
        tests = self.tests
        suite = self.tests.suite
        self.x = tests.x.view(FittedArray)
        self.y = suite.labels
        self.ids = tests.ids
        self.seed_ids = tests.seed_ids
        self.predicted = [tests.classes.name(answer) for answer in suite.predicted]
        self.strengths = tests.strengths
        self.mildness = tests.mildness
        self.recognition = tests.recognition
        self.unrecognised = [tests.ids[test] for test in np.flatnonzero(tests.recognition.is_unrecognised)]
        self.stopped_after = (suite.searched, suite.seeds) if suite.partial else None

    @classmethod
    def strata(cls, model: Subject, seeds: Source) -> np.ndarray:
        return label_groups(seeds.labels(model.classes))

    @classmethod
    def usual_seeds(cls, model: Subject, seeds: Source) -> tuple[int | None, None]:
        return model.task.part(Tests).usual_limit(seeds), None

    @classmethod
    def seeds_of_a_scan(cls, model: Subject, seeds: Source, effort: float) -> int:
        wanted = min(max(2, round(_SCAN_SEEDS * effort)), len(seeds))
        passes = _PASSES
        seconds: float = _SCAN_SECONDS
        if model.is_large:
            passes = _PASSES_IF_LARGE
            in_step_with_the_data = _SCAN_PASSES * len(seeds) / model.budget.passes(1)
            seconds = min(max(in_step_with_the_data, _LEAST_SCAN_SECONDS), _SCAN_SECONDS)
        return model.budget.inputs("natural changes", wanted, effort * seconds, each=passes, least=2)

    @classmethod
    def of(cls, request: SearchRequest) -> Self:
        runner = request.runner
        seeds = request.seeds
        bound = request.bound
        subject = runner.subject
        y = seeds.labels(subject.classes)
        encoders = request.encoders_for(seeds.inputs.medium)
        suite = run_campaign(runner, seeds, y, request.rows, bound, request.method, request.steps, request.stop)
        causes = find_causes(runner.local, seeds, suite)
        mildness = _mildness(request, suite, y)
        unmarked = Recognition.none(len(suite))
        tests = subject.task.part(Tests)(
            suite, seeds, subject.classes, bound, causes, mildness, unmarked, subject.threshold
        )
        recognition = recognition_of(tests, encoders, runner.local)
        return cls(replace(tests, causes=described_causes(tests, encoders, runner.seed), recognition=recognition))

    def summary(self) -> dict[str, Any]:
        suite = self.tests.suite
        has_changes = self.tests.bound.kind == "natural" and len(suite)
        return {
            "search": suite.search,
            "seeds": suite.seeds,
            "searched_seeds": suite.searched,
            "misclassified_seeds": suite.misclassified,
            "unlabelled_seeds": suite.unlabelled,
            "broken_seeds": suite.broken_seeds,
            "failures": len(suite),
            "fault_types": suite.fault_types,
            "median_changes": float(np.median(sizes(suite))) if has_changes else None,
            "changes": [asdict(weakness) for weakness in weaknesses(suite)],
            "evaluations": suite.evaluations,
            "search_seconds": round(suite.seconds, 4),
            "causes": [_summary_of(cause) for cause in self.tests.causes],
            **self.tests.summary(),
        }

    def files(self) -> Files:
        return self.tests.files()

    def report(self, step: Next) -> Report:
        return self.tests.report(step)
