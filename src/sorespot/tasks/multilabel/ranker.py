"""`auto` for several labels.

Labels mostly come in a few combinations. Taken as classes, those are ranked as any classes are, and a combination that
hardly ever occurs is suspect in itself. As far as the combinations are too many for that, each label is judged alone.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.data.answers import with_answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import OTHER, UNLABELLED, Label, equal
from sorespot.core.data.labelled import Labelled
from sorespot.core.model import Subject
from sorespot.core.passes.chunks import Job, Workers
from sorespot.core.store import Records
from sorespot.features.select.one_pass import one_pass
from sorespot.features.select.ranker import Stack, of_classes
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.multilabel.head import LabelHead
from sorespot.tasks.multilabel.label_by_label import LabelByLabel

_MOST_SETS = 300  # combinations that are taken as classes
_SURE = 0.8  # the confidence at which the model's answer shows that one occurs
_FEWEST_SURE = 3  # such answers
_COVERAGE = (0.7, 0.95)
"""The share of inputs in known combinations below which those count for nothing, and above which for all."""


class Combinations(ClassHead):
    """A combination's logit is the sum of its labels', so the likeliest is the model's own answer if that is one."""

    def __init__(self, labels: LabelHead, sets: np.ndarray) -> None:
        super().__init__(Classes(map(labels.classes.name, sets)))
        self._labels = labels
        self._members = torch.from_numpy(sets).float()

    def of_labels(self, logits: Tensor) -> Tensor:
        return (self._labels.judged(logits) @ self._members.to(logits).T).log_softmax(1)

    def logits(self, outputs: Tensor) -> Tensor:
        return self.of_labels(self._labels.logits(outputs))


def _headed(subject: Subject, head: Combinations) -> Subject:
    twin = copy.copy(subject)
    for cached in ("behaviour", "fingerprint", "format_1_fingerprint"):
        vars(twin).pop(cached, None)
    twin.head = head
    twin.classes = head.classes
    return twin


def _with_head(head: Combinations, job: Job, subject: Subject, source: Source, rows: np.ndarray) -> Records:
    return job(_headed(subject, head), source, rows)


@dataclass(frozen=True)
class _HeadedWorkers:
    workers: Workers
    head: Combinations

    def map(self, job: Job, source: Source, chunks: Mapping[int, np.ndarray]) -> Iterator[tuple[int, Records]]:
        return self.workers.map(partial(_with_head, self.head, job), source, chunks)


def _known_sets(labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, float]:
    """The reference's combinations and those that the model is often sure of; and the share of inputs that they cover.

    That share is Good and Turing's: a new input is as likely to be unlike the others as an old one is.
    """
    seen = Counter(map(bytes, labels))
    sure = Counter(map(bytes, predicted[confidence > _SURE]))
    # Without labels, only the model can say what occurs. With them, it must be surer: it repeats its own mistakes.
    often = {
        code: n
        for code, n in sure.items()
        if n >= max(_FEWEST_SURE, 2 * len(predicted) / max(1, len(labels)) * bool(seen))
    }
    counts = seen + Counter(often)
    sets = [code for code, _ in counts.most_common(_MOST_SETS)]
    sample = seen or sure
    covered = sum(sample[code] for code in sets if counts[code] > 1)
    return np.frombuffer(bytearray().join(sets), np.int8).reshape(-1, predicted.shape[1]), covered / (
        sample.total() + 0.5
    )


def of_label_sets(request: RankingRequest) -> Ranking:
    """For a large model, the combinations are ranked from the one pass that is made anyway."""
    subject = request.runner.subject
    head = request.runner.subject.head
    assert isinstance(head, LabelHead)
    seen = one_pass(request)
    rows = seen.rows
    logits = seen.logits
    labels = seen.labels
    said = {name: values.numpy() for name, values in outcome(head, logits[: len(rows)]).items()}
    plain = Ranking.of(said | {"row": rows}, np.zeros(len(rows)))
    singly = LabelByLabel(head, logits, seen.embeddings, labels)
    sets, coverage = _known_sets(labels, plain.predicted, plain.confidence)
    share = float(np.interp(coverage, _COVERAGE, (0, 1))) if len(sets) > 1 else 0
    position = {bytes(row): at for at, row in enumerate(sets)}

    def positions(y: np.ndarray, otherwise: int = UNLABELLED) -> np.ndarray:
        return np.array([position.get(bytes(row), otherwise if row.min() >= 0 else row.min()) for row in y], np.int64)

    if share:
        joint = Combinations(head, sets)
        if not subject.budget.is_large:
            workers = request.runner.workers and _HeadedWorkers(request.runner.workers, joint)
            runner = replace(request.runner, subject=_headed(subject, joint), workers=workers)
            known = request.reference and Labelled(request.reference.source, positions(request.reference.y))
            as_classes = of_classes(replace(request, runner=runner, reference=known, encoders=()))
        else:
            known_sets = seen.with_reference(positions(labels) >= 0, positions(labels))
            known_sets = replace(known_sets, logits=joint.of_labels(known_sets.logits))
            as_classes = Stack(known_sets.evidence(joint, subject.device)).ranking()

    def given(answers: Mapping[int, Label]) -> Ranking:
        y = with_answers(head.classes.blank(len(request.pool)), answers)
        risk, suspected = singly.doubts(y[rows])
        if not share:
            return replace(plain, score=risk, suspected=suspected)
        found = as_classes.given(dict(zip(answers, positions(y[list(answers)], OTHER).tolist())))
        at = np.searchsorted(rows, found.rows)
        is_new = ~equal(sets[found.predicted], plain.predicted[at])
        # So many inputs have a new combination, and at best they are among those for which the model names one.
        may_be_right = min(1, (1 - coverage) / max(is_new.mean(), 1e-9))
        risk[at] += share * (np.where(is_new, 1 - may_be_right * (1 - risk[at]), found.score) - risk[at])
        if share > 0.5:
            suspected[at] = sets[np.where(is_new & (found.score < 0.5), found.predicted, found.suspected)]
        return replace(plain, score=risk, suspected=suspected, group=found.group if len(at) == len(rows) else None)

    return replace(given({}), revise=given)
