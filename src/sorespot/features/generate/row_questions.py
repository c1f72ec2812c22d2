"""What a second opinion is asked about the tests of a model with a head."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data.label_arrays import is_known, label_groups
from sorespot.core.encoders import Pretrained
from sorespot.core.passes import Runner
from sorespot.core.slices import Phrases, describe
from sorespot.core.stats.clusters import Clusters
from sorespot.features.generate.causes import Cause
from sorespot.features.generate.recognition import MOST_EXAMPLES, Question, Recognition
from sorespot.features.generate.report import Tests


def _labels(tests: Tests) -> np.ndarray:
    y = tests.seeds.labels(tests.classes).copy()
    y[tests.suite.tests["row"]] = tests.suite.labels  # a seed without a label was taken at the model's prediction
    return y


def _question(encoder: Pretrained, tests: Tests, y: np.ndarray, rows: np.ndarray) -> Question:
    known, embedded_tests = tests.seen_by(encoder, rows)
    seeds = np.searchsorted(known.rows, tests.suite.tests["row"])
    return Question(known.values, y[known.rows], seeds, cache(embedded_tests), tests.describing_names)


def _some(tests: Callable[[], Tensor], places: np.ndarray) -> Tensor:
    return tests()[places]


def _about_label(question: Question, label: int, places: np.ndarray) -> Question:
    """Whether an input has that one of several labels, for the tests at those places."""
    some = partial(_some, question.tests, places)
    return replace(question, y=question.y[:, label], seeds=question.seeds[places], tests=some, names=())


def _description(tests: Tests, cause: Cause, phrases: Phrases, y: np.ndarray) -> str:
    suite = tests.suite
    seeds = tests.seeds
    members = len(cause.members)
    rows = np.concatenate([suite.tests["row"][cause.members], suite.seed_rows])

    def input_at(place: int) -> Tensor:
        if place < members:
            return tests.changed_inputs(cause.members[[place]])
        return seeds.inputs.read(seeds.inputs_of(rows[[place]])[:, -1]).x

    look = phrases.look_at_inputs(seeds.inputs.medium, lambda places: torch.cat([input_at(at) for at in places]))
    return describe(phrases, look, np.arange(len(rows)) < members, label_groups(y[rows]), Clusters(rows))


def described_causes(tests: Tests, encoders: Sequence[Pretrained], seed: int) -> Sequence[Cause]:
    phrases = Phrases.among(encoders, tests.seeds.inputs.medium, seed)
    if not phrases:
        return tests.causes
    y = _labels(tests)
    return [replace(cause, description=_description(tests, cause, phrases, y)) for cause in tests.causes]


def recognition_of(tests: Tests, encoders: Sequence[Pretrained], runner: Runner) -> Recognition:
    suite = tests.suite
    if not encoders or not len(suite):
        return Recognition.none(len(suite))
    y = _labels(tests)
    examples = runner.sample(tests.seeds, MOST_EXAMPLES, "examples", np.flatnonzero(is_known(y)), label_groups(y))
    rows = np.union1d(examples, suite.tests["row"])
    asked = [(encoder, _question(encoder, tests, y, rows)) for encoder in encoders]
    if y.ndim == 1:
        return Recognition.of(asked).told()
    flipped = (suite.labels != suite.predicted).argmax(1)
    parts = []
    for label in np.unique(flipped).tolist():
        places = np.flatnonzero(flipped == label)
        parts.append((places, Recognition.of([(encoder, _about_label(one, label, places)) for encoder, one in asked])))
    return Recognition.joined(parts).told()
