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
from sorespot.features.select.one_pass import Pass, one_pass
from sorespot.features.select.ranker import Stack, of_classes
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.multilabel.head import LabelHead
from sorespot.tasks.multilabel.label_by_label import LabelByLabel

_MOST_SETS = 300  # combinations that are taken as classes
_SURE = 0.8  # the confidence at which the model's answer shows that one occurs
_FEWEST_SURE = 3  # such answers
_SURE_REFERENCE_ROWS = 2  # with a reference, they must also be as common as so many of its rows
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
    """A copy of the subject that answers with a combination."""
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
    fewest = max(_FEWEST_SURE, _SURE_REFERENCE_ROWS * len(predicted) / len(labels)) if seen else _FEWEST_SURE
    often = {code: n for code, n in sure.items() if n >= fewest}
    counts = seen + Counter(often)
    sets = [code for code, _ in counts.most_common(_MOST_SETS)]
    sample = seen or sure
    covered = sum(sample[code] for code in sets if counts[code] > 1)
    coverage = covered / (sample.total() + 0.5)  # never quite 1, and 0 for an empty sample
    return np.frombuffer(bytearray().join(sets), np.int8).reshape(-1, predicted.shape[1]), coverage


def _positions(sets: np.ndarray, y: np.ndarray, otherwise: int = UNLABELLED) -> np.ndarray:
    """Each row's place among the combinations, or `otherwise`. A row that is not known keeps its negative code."""
    position = {bytes(row): at for at, row in enumerate(sets)}
    return np.array([position.get(bytes(row), otherwise if row.min() >= 0 else row.min()) for row in y], np.int64)


def _ranked_as_classes(request: RankingRequest, seen: Pass, head: LabelHead, sets: np.ndarray) -> Ranking:
    """The ranking with each combination as a class. A large model's comes from the one pass that is made anyway."""
    runner = request.runner
    joint = Combinations(head, sets)
    if runner.subject.budget.is_large:
        y = _positions(sets, seen.labels)
        known = seen.with_reference(y >= 0, y)
        known = replace(known, logits=joint.of_labels(known.logits))
        return Stack(known.evidence(joint, runner.subject.device)).ranking()
    workers = runner.workers and _HeadedWorkers(runner.workers, joint)
    runner = replace(runner, subject=_headed(runner.subject, joint), workers=workers)
    reference = request.reference and Labelled(request.reference.source, _positions(sets, request.reference.y))
    return of_classes(replace(request, runner=runner, reference=reference, encoders=()))


def _blended(singly: Ranking, jointly: Ranking, sets: np.ndarray, coverage: float, weight: float) -> Ranking:
    """The ranking by single labels, moved by `weight` towards that by combinations."""
    at = np.searchsorted(singly.rows, jointly.rows)
    risk = singly.score.copy()
    is_new = ~equal(sets[jointly.predicted], singly.predicted[at])
    # So many inputs have a new combination, and at best they are among those for which the model names one.
    may_be_right = min(1, (1 - coverage) / max(is_new.mean(), 1e-9))
    joint_risk = np.where(is_new, 1 - may_be_right * (1 - risk[at]), jointly.score)
    risk[at] += weight * (joint_risk - risk[at])

    suspected = singly.suspected.copy()
    if weight > 0.5:  # the ranking that counts for more names the suspected labels
        trusts_nearest_known = is_new & (jointly.score < 0.5)
        suspected[at] = sets[np.where(trusts_nearest_known, jointly.predicted, jointly.suspected)]
    group = jointly.group if len(at) == len(singly.rows) else None
    return replace(singly, score=risk, suspected=suspected, group=group)


def of_label_sets(request: RankingRequest) -> Ranking:
    """Rank the pool label by label, and by combinations as far as the known ones cover it."""
    head = request.runner.subject.head
    assert isinstance(head, LabelHead)
    seen = one_pass(request)
    rows = seen.rows
    decisions = {name: values.numpy() for name, values in outcome(head, seen.logits[: len(rows)]).items()}
    unranked = Ranking.of(decisions | {"row": rows}, np.zeros(len(rows)))
    by_label = LabelByLabel(head, seen.logits, seen.embeddings, seen.labels)
    sets, coverage = _known_sets(seen.labels, unranked.predicted, unranked.confidence)
    weight = float(np.interp(coverage, _COVERAGE, (0, 1))) if len(sets) > 1 else 0
    by_combination = _ranked_as_classes(request, seen, head, sets) if weight else None

    def given(answers: Mapping[int, Label]) -> Ranking:
        y = with_answers(head.classes.blank(len(request.pool)), answers)
        risk, suspected = by_label.doubts(y[rows])
        singly = replace(unranked, score=risk, suspected=suspected)
        if by_combination is None:
            return singly
        as_classes = _positions(sets, y[list(answers)], OTHER).tolist()
        jointly = by_combination.given(dict(zip(answers, as_classes)))
        return _blended(singly, jointly, sets, coverage, weight)

    return replace(given({}), revise=given)
