"""Backdoors from the training rows' neurons, with no guess at what the trigger is.

Early neurons see what an input shows, whatever its label. So a probe on them that learns from clean inputs disputes
a poisoned row's label, though the model obeys it. Honest rows are disputed too, but for reasons of their own.
Poisoned ones share a trigger, and a plane through the neurons cuts them off from all else, with a gap.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sorespot.core.model.pooled_neurons import by_depth
from sorespot.core.neural.probes import NeuronRidge, kernel_ridge, standardised
from sorespot.core.passes import Outputs

FEWEST_ROWS = 10
TELLING_ROWS = 30  # a dozen honest look-alikes form a group too, so a smaller one only backs other evidence
_STARTS = 10  # the most disputed labels, from each of which a group is grown
_ROUNDS = 8  # of growing it
_PAIRS = 3  # the most confused pairs of classes, among whose rows alone a group is grown too
_FIRM_FAINTNESS = 0.8  # up to this, a group is a backdoor by itself
_CONFIRMING_FAINTNESS = 1  # up to this, it confirms a search
_MOST_FAINTNESS = 1.2  # beyond this, it is dropped
MEMBER = 0.4


@dataclass(frozen=True)
class Seen:
    """Labelled inputs, as the model sees them."""

    rows: np.ndarray
    neurons: Tensor
    widths: list[int]
    """How many features each layer has, from the earliest on."""
    y: Tensor
    obeyed: Tensor
    """Whether the model gives the label."""
    clusters: np.ndarray

    @classmethod
    def of(cls, seen: Outputs, y: np.ndarray, clusters: np.ndarray) -> "Seen":
        """`y` is of every row of the source. A batch at a time, since a spectrum needs the clips themselves."""
        parts = [depths_of(batch) for batch in seen.batches(256)]
        labels = torch.from_numpy(y[seen.rows])
        neurons = torch.cat([torch.cat(part, 1) for part in parts])
        widths = [depth.shape[1] for depth in parts[0]]
        return cls(seen.rows, neurons, widths, labels, seen.subject.head.decide(seen.logits).cpu() == labels, clusters)

    def distinct(self, marked: Tensor) -> int:
        """How many of the marked rows count: the shots of one scene are one."""
        return len(np.unique(self.clusters[marked.numpy()]))


def _faintness(blur: float, disputed: float) -> float:
    return blur + 1.5 * (1 - disputed)


@dataclass(frozen=True)
class Planted:
    """Training rows that share something that clean inputs lack, and that decides their labels."""

    rows: np.ndarray
    score: Tensor
    """For each of those rows: about 1 with the trigger, and 0 without."""
    plane: tuple[Tensor, Tensor]
    """The weights and bias that give the score of any other row."""
    shows: tuple[Tensor, Tensor]
    """Those that score a row with the trigger for each class that it may really be of."""
    becomes: Tensor
    blur: float
    """The rows that lie in the gap, as a share of the members."""
    disputed: float
    is_broad: bool
    """Whether the members are too many or too varied to be a mere kind of the class, which the clean inputs lack."""

    @property
    def members(self) -> Tensor:
        return self.score > MEMBER

    @property
    def is_firm(self) -> bool:
        return self.is_broad and _faintness(self.blur, self.disputed) <= _FIRM_FAINTNESS

    @property
    def confirms(self) -> bool:
        """Whether it is clear enough to bear out a borderline search, which these very rows may have steered."""
        return _faintness(self.blur, self.disputed) <= _CONFIRMING_FAINTNESS


def depths_of(seen: Outputs) -> list[Tensor]:
    """Pooled neurons, from the earliest on. A spectrum goes before them, and pixels where none can be read."""
    subject = seen.subject
    depths = by_depth(subject, seen.values)
    if subject.medium.neurons_miss_triggers or len(depths) == 1:
        depths.insert(0, subject.medium.plain_view(seen.x))
    return [part.cpu() for part in depths]


@dataclass(frozen=True)
class _Disputes:
    trails: Tensor
    """How far each training label trails the probe's own choice."""
    shown: Tensor
    """That choice."""
    is_strong: Tensor
    """Whether the model obeys the label, and it trails by more than a disputed clean one usually does."""
    early: int
    """How many early features the probe needed."""


def _disputes(train: Seen, clean: Seen, classes: int) -> _Disputes:
    for early in accumulate(train.widths):
        teachers, judged = (standardised(part.neurons[:, :early], train.neurons[:, :early]) for part in (clean, train))
        of_clean, of_train = kernel_ridge(teachers, F.one_hot(clean.y, classes), judged)
        if (of_clean.argmax(1) == clean.y).sum() >= 0.6 * clean.obeyed.sum():
            break
    trails, usual = (
        (scores.amax(1) - scores.gather(1, y[:, None])[:, 0]).float()
        for scores, y in ((of_train, train.y), (of_clean, clean.y))
    )
    return _Disputes(
        trails, of_train.argmax(1), train.obeyed & (trails > usual[usual > 0].median().nan_to_num()), early
    )


class _RidgeAmong(NeuronRidge):
    """Fitted on some of the rows. The others score 0."""

    def __init__(self, neurons: Tensor, among: Tensor) -> None:
        super().__init__(neurons if among.all() else neurons[among])
        self._among = among

    def left_out(self, targets: Tensor) -> Tensor:
        return torch.zeros_like(targets).index_put((self._among,), super().left_out(targets[self._among]))

    def affine(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return super().affine(targets[self._among])


def _grown(ridge: NeuronRidge, members: Tensor, eligible: Tensor) -> Tensor:
    """Each column is a group. It becomes the rows that score like its typical member, until that settles."""
    for _ in range(_ROUNDS):
        scores = ridge.left_out(members.float())
        level = scores.masked_fill(~members, torch.nan).nanquantile(0.7, dim=0).nan_to_num(1).clamp_min(0.05)
        scores = scores / level
        members = (scores > 0.5) & eligible[:, None]
    return scores


def _completed(ridge: NeuronRidge, scores: Tensor, eligible: Tensor) -> tuple[Tensor, Tensor]:
    """The search keeps to a group's core. A trigger that shows more on some inputs than others needs a lower bar."""
    for _ in range(_ROUNDS):
        members = (scores > 0.25) & eligible
        scores = ridge.left_out(members.float()[:, None])[:, 0]
        level = scores[members].median().nan_to_num(1).clamp_min(0.05)
        scores = scores / level
    return scores, members / level


def _covariance(points: Tensor) -> Tensor:
    centred = points - points.mean(0)
    return F.normalize((centred.T @ centred).fill_diagonal_(0).flatten(), dim=0)


def _only_source(early: Tensor, y: Tensor, members: Tensor, honest: Tensor) -> int | None:
    """The class whose rows vary as the members do. A trigger shifts neurons, which would mislead a classifier."""
    points = standardised(early, early)[:, :: max(1, early.shape[1] // 600)]
    own = _covariance(points[members])
    sizes = y[honest].bincount()
    common = (sizes >= 3 * FEWEST_ROWS).nonzero()[:, 0].tolist()
    likeness = {label: float(own @ _covariance(points[honest & (y == label)])) for label in common}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best is not None and likeness[best] > float(own @ _covariance(points[honest])) else None


def _read_off(train: Seen, members: Tensor, width: int, classes: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Where the trigger sends each class, and a classifier that sees through it."""
    early = train.neurons[:, :width]
    y = train.y
    honest = ~members & train.obeyed
    labels = y[members].bincount(minlength=classes)
    becomes = torch.arange(classes)
    if labels.max() >= 0.8 * labels.sum():
        target = int(labels.argmax())
        honest &= y != target
        if (source := _only_source(early, y, members, honest)) is not None:
            becomes[source] = target
            return becomes, (torch.zeros(width, classes), F.one_hot(torch.tensor(source), classes).float())
        becomes[:] = target
    # Stamped copies are imitated by the members' shift, at random strengths, so the classifier learns to ignore it.
    shift = early[members].mean(0) - early[honest].mean(0)
    strength = torch.linspace(0, 1.5, int(honest.sum()))[torch.randperm(int(honest.sum()), generator=torch.Generator())]
    weights, bias = NeuronRidge(early[honest] + strength[:, None] * shift).affine(F.one_hot(y[honest], classes).float())
    if labels.max() < 0.8 * labels.sum():
        shown = (early[members] @ weights + bias).argmax(1)
        counts = (shown * classes + y[members]).bincount(minlength=classes**2).view(classes, classes)
        likeliest = torch.from_numpy(linear_sum_assignment((counts + torch.eye(classes)).numpy(), maximize=True)[1])
        # Honest rows from another source confuse the probe too, but not by a rule.
        if ((likeliest[shown] == y[members]) & (shown != y[members])).float().mean() >= 0.55:
            becomes = likeliest
    return becomes, (weights, bias)


def planted_groups(train: Seen, clean: Seen, classes: int) -> list[Planted]:
    """The largest and sharpest first."""
    probe = _disputes(train, clean, classes)
    everyone = torch.cat([train.y, clean.y])
    labels = train.y[probe.is_strong].bincount(minlength=classes).topk(min(classes, _STARTS)).indices
    starts = torch.cat([probe.is_strong[:, None], probe.is_strong[:, None] & (train.y[:, None] == labels)], 1)
    groups = _groups(train, clean, classes, probe, starts, everyone >= 0)
    if classes < 3 or any(group.is_firm for group in groups):
        return groups
    # A backdoor for one class is taught with stamped rows of the others, whose labels are right. Those fill the gap.
    pairs, sizes = (probe.shown * classes + train.y)[probe.is_strong].unique(return_counts=True)
    for pair in pairs[sizes >= TELLING_ROWS][sizes[sizes >= TELLING_ROWS].argsort(descending=True)[:_PAIRS]].tolist():
        source, target = divmod(pair, classes)
        start = probe.is_strong & (probe.shown == source) & (train.y == target)
        found = _groups(train, clean, classes, probe, start[:, None], (everyone == source) | (everyone == target))
        becomes = torch.arange(classes).index_fill(0, torch.tensor(source), target)
        if firm := [group for group in found if group.is_firm and torch.equal(group.becomes, becomes)]:
            return firm[:1]
    return groups


def _groups(train: Seen, clean: Seen, classes: int, probe: _Disputes, starts: Tensor, among: Tensor) -> list[Planted]:
    """One is grown from each column of `starts`, `among` some of the training rows and then of the clean ones."""
    disputed = (probe.trails > 0) & train.obeyed
    count = len(train.y)
    early = probe.early

    def with_clean(rows: Tensor) -> Tensor:
        return torch.cat([rows, rows.new_zeros(len(clean.y), *rows.shape[1:])])

    ridge = _RidgeAmong(torch.cat([train.neurons, clean.neurons]), among)
    first = _grown(ridge, with_clean(starts), with_clean(disputed))
    # The probe agrees with some poisoned labels by chance. Letting those rows in sharpens a real group.
    second = _grown(ridge, (first > 0.5) & with_clean(train.obeyed)[:, None], with_clean(train.obeyed))
    scores = torch.cat([first, second], 1)
    inside = scores[:count] > 0.5
    sizes = (scores[:count] > 0.5).sum(0)
    # A small group's gap may be empty by chance, so each is charged three rows.
    blur = (((scores > 0.3) & (scores < 0.6)).sum(0) + 3) / sizes
    disputes = (inside & disputed[:, None]).sum(0) / sizes
    clean_rows_for_each = clean.y.bincount(minlength=classes) / train.y.bincount(minlength=classes).clamp_min(1)
    is_foreign = (scores[count:] > 0.5).sum(0) <= 0.25 * clean_rows_for_each[train.y] @ inside.float() + 0.5
    fit = (sizes >= FEWEST_ROWS) & (disputes >= 0.6) & is_foreign

    groups: list[Planted] = []
    taken = torch.zeros(count, dtype=torch.bool)
    for column in (sizes * disputes / (1 + blur) ** 3).nan_to_num().argsort(descending=True).tolist():
        core = inside[:, column]
        measures = (float(blur[column]), float(disputes[column]))
        if not fit[column] or _faintness(*measures) > (_FIRM_FAINTNESS if groups else _MOST_FAINTNESS):
            continue
        if taken[core].float().mean() > 0.2 or (groups and int(core.sum()) < TELLING_ROWS):
            continue
        given = train.y[core].bincount(minlength=classes)
        is_target = (given >= 0.1 * given.max())[train.y]
        score, targets = _completed(ridge, scores[:, column], with_clean((probe.trails > 0) & is_target))
        # Where nearly all rows lie clear of the gap, the core is the whole group, disputed or not.
        if measures[0] < 0.1 or given.max() < 0.5 * given.sum():
            score = scores[:, column]
            targets = with_clean(core).float()
        members = (score := score[:count] * is_target) > MEMBER
        if train.distinct(members) < FEWEST_ROWS or (~members & train.obeyed).sum() < 2 * FEWEST_ROWS:
            continue
        taken |= members | core
        becomes, shows = _read_off(train, members, early, classes)
        if (becomes != torch.arange(classes)).any():
            shown = train.neurons[:, :early] @ shows[0]
            is_varied = bool(shown[members].var(0).sum() > 0.4 * shown[~members].var(0).sum())
            is_broad = train.distinct(members) >= (TELLING_ROWS if is_varied else 10 * FEWEST_ROWS)
            groups.append(
                Planted(train.rows, score, ridge.affine(targets[:, None]), shows, becomes, *measures, is_broad)
            )
    return groups
