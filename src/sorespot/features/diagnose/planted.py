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
_BATCH = 256

# A group's ambiguity is its blur, plus a charge for its undisputed members.
_UNDISPUTED_CHARGE = 1.5
_FIRM_AMBIGUITY = 0.8  # up to this, a group is a backdoor by itself
_CONFIRMING_AMBIGUITY = 1  # up to this, it confirms a search
_MOST_AMBIGUITY = 1.2  # beyond this, it is dropped

# A row's score is about 1 with the trigger, and 0 without.
MEMBER = 0.4
_CORE = 0.5  # above this, a row is in the group while that grows
_FRINGE = 0.25  # and above this, while it is completed
_GAP = (0.3, 0.6)
_TYPICAL_MEMBER = 0.7  # the quantile of the members' scores that is scaled to 1
_LEAST_SCALE = 0.05

# What a grown group must show.
_ROWS_CHARGED_TO_GAP = 3  # a small group's gap may be empty by chance
_LEAST_DISPUTED = 0.6  # of its members
_MOST_CLEAN_MEMBERS = 0.25  # as a share of those that an honest kind of the class would have
_MOST_OVERLAP = 0.2  # with the groups before it
_SHARP_BLUR = 0.1  # below this, its core is all of it
_LEAST_TARGET = 0.1  # the members that make a label a target, as a share of the commonest label's
_VARIED = 0.4  # the members' variance, as a share of the other rows'
_BROAD_ROWS = 10 * FEWEST_ROWS  # so many make a group broad, even if they are not varied

# Reading where a trigger sends each class.
_LEAST_PROBE_ACCURACY = 0.6  # on the clean inputs, as a share of the model's
_ONE_TARGET = 0.8  # the share of members with one label that makes it the only target
_FEWEST_OF_A_SOURCE = 3 * FEWEST_ROWS
_COVARIANCE_FEATURES = 600
_MOST_SHIFT = 1.5  # of an imitated stamp, in the members' own shifts
_LEAST_BY_RULE = 0.55  # the share of members that a mapping to several targets must explain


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
        """Read the inputs a batch at a time, as a spectrum needs the clips. `y` is of every row of the source."""
        parts = [depths_of(batch) for batch in seen.batches(_BATCH)]
        labels = torch.from_numpy(y[seen.rows])
        neurons = torch.cat([torch.cat(part, 1) for part in parts])
        widths = [depth.shape[1] for depth in parts[0]]
        obeyed = seen.subject.head.decide(seen.logits).cpu() == labels
        return cls(seen.rows, neurons, widths, labels, obeyed, clusters)

    def distinct(self, marked: Tensor) -> int:
        """How many of the marked rows count: the shots of one scene are one."""
        return len(np.unique(self.clusters[marked.numpy()]))


def _ambiguity(blur: float, disputed: float) -> float:
    """How like honest rows a group is: 0 where its gap is empty and all of its labels are disputed."""
    return blur + _UNDISPUTED_CHARGE * (1 - disputed)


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
    """The share of members whose label the model obeys and the probe disputes."""
    is_broad: bool
    """Whether the members are too many or too varied to be a mere kind of the class, which the clean inputs lack."""

    @property
    def members(self) -> Tensor:
        return self.score > MEMBER

    @property
    def is_firm(self) -> bool:
        return self.is_broad and _ambiguity(self.blur, self.disputed) <= _FIRM_AMBIGUITY

    @property
    def confirms(self) -> bool:
        """Whether it is clear enough to bear out a borderline search, which these very rows may have steered."""
        return _ambiguity(self.blur, self.disputed) <= _CONFIRMING_AMBIGUITY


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


def _trails(scores: Tensor, y: Tensor) -> Tensor:
    """How far each label's score is below the row's highest."""
    return (scores.amax(1) - scores.gather(1, y[:, None])[:, 0]).float()


def _disputes(train: Seen, clean: Seen, classes: int) -> _Disputes:
    """What a probe says of the training labels. It reads the fewest layers that tell the clean inputs' classes."""
    for early in accumulate(train.widths):
        reference = train.neurons[:, :early]
        teachers = standardised(clean.neurons[:, :early], reference)
        judged = standardised(reference, reference)
        of_clean, of_train = kernel_ridge(teachers, F.one_hot(clean.y, classes), judged)
        if (of_clean.argmax(1) == clean.y).sum() >= _LEAST_PROBE_ACCURACY * clean.obeyed.sum():
            break
    trails = _trails(of_train, train.y)
    clean_trails = _trails(of_clean, clean.y)
    usual = clean_trails[clean_trails > 0].median().nan_to_num()
    return _Disputes(trails, of_train.argmax(1), train.obeyed & (trails > usual), early)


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
    """The rows' scores for each group, a column of `members`.

    A group becomes the rows that score like its typical member, until that settles.
    """
    for _ in range(_ROUNDS):
        scores = ridge.left_out(members.float())
        typical = scores.masked_fill(~members, torch.nan).nanquantile(_TYPICAL_MEMBER, dim=0)
        scores = scores / typical.nan_to_num(1).clamp_min(_LEAST_SCALE)
        members = (scores > _CORE) & eligible[:, None]
    return scores


def _completed(ridge: NeuronRidge, scores: Tensor, eligible: Tensor) -> tuple[Tensor, Tensor]:
    """One group's scores once its fringe has joined it, and the regression targets that give those scores.

    Growing keeps to a group's core. A trigger that shows more on some inputs than others needs a lower bar.
    """
    for _ in range(_ROUNDS):
        members = (scores > _FRINGE) & eligible
        scores = ridge.left_out(members.float()[:, None])[:, 0]
        level = scores[members].median().nan_to_num(1).clamp_min(_LEAST_SCALE)
        scores = scores / level
    return scores, members / level


def _covariance(points: Tensor) -> Tensor:
    """The covariances between different features, as a vector of unit length."""
    centred = points - points.mean(0)
    return F.normalize((centred.T @ centred).fill_diagonal_(0).flatten(), dim=0)


def _only_source(early: Tensor, y: Tensor, members: Tensor, honest: Tensor) -> int | None:
    """The class whose rows vary as the members do. A trigger shifts neurons, which would mislead a classifier."""
    points = standardised(early, early)[:, :: max(1, early.shape[1] // _COVARIANCE_FEATURES)]
    own = _covariance(points[members])
    sizes = y[honest].bincount()
    common = (sizes >= _FEWEST_OF_A_SOURCE).nonzero()[:, 0].tolist()
    likeness = {label: float(own @ _covariance(points[honest & (y == label)])) for label in common}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best is not None and likeness[best] > float(own @ _covariance(points[honest])) else None


def _blind_to_trigger(early: Tensor, y: Tensor, members: Tensor, honest: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weights and bias of a classifier that ignores the trigger.

    It learns from honest rows, which imitate stamped copies by taking the members' shift at random strengths.
    """
    shift = early[members].mean(0) - early[honest].mean(0)
    count = int(honest.sum())
    strength = torch.linspace(0, _MOST_SHIFT, count)[torch.randperm(count, generator=torch.Generator())]
    stamped = early[honest] + strength[:, None] * shift
    return NeuronRidge(stamped).affine(F.one_hot(y[honest], classes).float())


def _mapping(shown: Tensor, given: Tensor, classes: int) -> Tensor:
    """The permutation that takes the classes that members show to their labels, or the identity if none does."""
    counts = (shown * classes + given).bincount(minlength=classes**2).view(classes, classes)
    _, assigned = linear_sum_assignment((counts + torch.eye(classes)).numpy(), maximize=True)
    likeliest = torch.from_numpy(assigned)
    # Honest rows from another source confuse the probe too, but not by a rule.
    by_rule = (likeliest[shown] == given) & (shown != given)
    return likeliest if by_rule.float().mean() >= _LEAST_BY_RULE else torch.arange(classes)


def _read_off(train: Seen, members: Tensor, width: int, classes: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Where the trigger sends each class, and a classifier that sees through it."""
    early = train.neurons[:, :width]
    y = train.y
    honest = ~members & train.obeyed
    labels = y[members].bincount(minlength=classes)
    if labels.max() < _ONE_TARGET * labels.sum():
        weights, bias = _blind_to_trigger(early, y, members, honest, classes)
        shown = (early[members] @ weights + bias).argmax(1)
        return _mapping(shown, y[members], classes), (weights, bias)
    target = int(labels.argmax())
    honest &= y != target
    source = _only_source(early, y, members, honest)
    if source is None:
        return torch.full((classes,), target), _blind_to_trigger(early, y, members, honest, classes)
    always_source = (torch.zeros(width, classes), F.one_hot(torch.tensor(source), classes).float())
    return _one_pair(source, target, classes), always_source


def _one_pair(source: int, target: int, classes: int) -> Tensor:
    """The mapping that sends `source` to `target`, and leaves the other classes."""
    return torch.arange(classes).index_fill(0, torch.tensor(source), target)


@dataclass(frozen=True)
class _Grown:
    """A group as it was grown, before it is accepted."""

    scores: Tensor
    """Of the training rows, and then of the clean ones."""
    core: Tensor
    """Of the training rows."""
    blur: float
    disputed: float


class _GroupSearch:
    """Grows groups `among` some rows. That mask has the training rows, and then the clean ones."""

    def __init__(self, train: Seen, clean: Seen, classes: int, probe: _Disputes, among: Tensor) -> None:
        self._train = train
        self._clean = clean
        self._classes = classes
        self._probe = probe
        self._count = len(train.y)
        self._disputed = (probe.trails > 0) & train.obeyed
        self._ridge = _RidgeAmong(torch.cat([train.neurons, clean.neurons]), among)

    def groups(self, starts: Tensor) -> list[Planted]:
        """The distinct groups that grow from the columns of `starts`, the largest and sharpest first."""
        groups: list[Planted] = []
        taken = torch.zeros(self._count, dtype=torch.bool)
        for grown in self._plausible(self._grow(starts)):
            if _ambiguity(grown.blur, grown.disputed) > (_FIRM_AMBIGUITY if groups else _MOST_AMBIGUITY):
                continue
            if taken[grown.core].float().mean() > _MOST_OVERLAP or (groups and int(grown.core.sum()) < TELLING_ROWS):
                continue
            score, targets = self._whole(grown)
            members = score > MEMBER
            honest = ~members & self._train.obeyed
            if self._train.distinct(members) < FEWEST_ROWS or honest.sum() < 2 * FEWEST_ROWS:
                continue
            taken |= members | grown.core
            if group := self._planted(grown, score, targets):
                groups.append(group)
        return groups

    def _with_clean(self, rows: Tensor) -> Tensor:
        """A mask of training rows, extended by the clean ones, none of which it marks."""
        return torch.cat([rows, rows.new_zeros(len(self._clean.y), *rows.shape[1:])])

    def _grow(self, starts: Tensor) -> Tensor:
        """Two columns of scores for each start: grown among the disputed rows, and then among all that are obeyed."""
        first = _grown(self._ridge, self._with_clean(starts), self._with_clean(self._disputed))
        # The probe agrees with some poisoned labels by chance. Letting those rows in sharpens a real group.
        obeyed = self._with_clean(self._train.obeyed)
        second = _grown(self._ridge, (first > _CORE) & obeyed[:, None], obeyed)
        return torch.cat([first, second], 1)

    def _plausible(self, scores: Tensor) -> list[_Grown]:
        """The columns that are large enough, mostly disputed, and missing from the clean inputs, the best first."""
        cores = scores[: self._count] > _CORE
        sizes = cores.sum(0)
        in_gap = ((scores > _GAP[0]) & (scores < _GAP[1])).sum(0)
        blur = (in_gap + _ROWS_CHARGED_TO_GAP) / sizes
        disputed = (cores & self._disputed[:, None]).sum(0) / sizes
        is_plausible = (sizes >= FEWEST_ROWS) & (disputed >= _LEAST_DISPUTED) & self._is_foreign(scores, cores)
        merit = (sizes * disputed / (1 + blur) ** 3).nan_to_num()
        return [
            _Grown(scores[:, column], cores[:, column], float(blur[column]), float(disputed[column]))
            for column in merit.argsort(descending=True).tolist()
            if is_plausible[column]
        ]

    def _is_foreign(self, scores: Tensor, cores: Tensor) -> Tensor:
        """For each group: whether far fewer clean inputs fall in it than its labels' sizes would suggest."""
        clean_sizes = self._clean.y.bincount(minlength=self._classes)
        train_sizes = self._train.y.bincount(minlength=self._classes).clamp_min(1)
        clean_for_each_row = (clean_sizes / train_sizes)[self._train.y]
        allowed = _MOST_CLEAN_MEMBERS * clean_for_each_row @ cores.float()
        return (scores[self._count :] > _CORE).sum(0) <= allowed + 0.5  # to the nearest row

    def _whole(self, grown: _Grown) -> tuple[Tensor, Tensor]:
        """The training rows' scores for the whole group, and the regression targets that give them."""
        labels = self._train.y[grown.core].bincount(minlength=self._classes)
        is_target = (labels >= _LEAST_TARGET * labels.max())[self._train.y]
        has_many_targets = labels.max() < labels.sum() / 2
        # Where nearly all rows lie clear of the gap, the core is the whole group, disputed or not.
        if grown.blur < _SHARP_BLUR or has_many_targets:
            scores = grown.scores
            targets = self._with_clean(grown.core).float()
        else:
            eligible = self._with_clean((self._probe.trails > 0) & is_target)
            scores, targets = _completed(self._ridge, grown.scores, eligible)
        return scores[: self._count] * is_target, targets

    def _planted(self, grown: _Grown, score: Tensor, targets: Tensor) -> Planted | None:
        """The group with what its trigger does, or None if that moves no class."""
        train = self._train
        members = score > MEMBER
        becomes, shows = _read_off(train, members, self._probe.early, self._classes)
        if torch.equal(becomes, torch.arange(self._classes)):
            return None
        shown = train.neurons[:, : self._probe.early] @ shows[0]
        is_varied = bool(shown[members].var(0).sum() > _VARIED * shown[~members].var(0).sum())
        is_broad = train.distinct(members) >= (TELLING_ROWS if is_varied else _BROAD_ROWS)
        plane = self._ridge.affine(targets[:, None])
        return Planted(train.rows, score, plane, shows, becomes, grown.blur, grown.disputed, is_broad)


def _most_confused(train: Seen, probe: _Disputes, classes: int) -> list[tuple[int, int]]:
    """The commonest pairs of the class that a row shows and its label, among strong disputes."""
    pairs, sizes = (probe.shown * classes + train.y)[probe.is_strong].unique(return_counts=True)
    is_telling = sizes >= TELLING_ROWS
    commonest = sizes[is_telling].argsort(descending=True)[:_PAIRS]
    return [divmod(pair, classes) for pair in pairs[is_telling][commonest].tolist()]


def planted_groups(train: Seen, clean: Seen, classes: int) -> list[Planted]:
    """The groups of training rows that seem to share a trigger, the largest and sharpest first."""
    probe = _disputes(train, clean, classes)
    all_labels = torch.cat([train.y, clean.y])
    most_disputed = train.y[probe.is_strong].bincount(minlength=classes).topk(min(classes, _STARTS)).indices
    strong = probe.is_strong[:, None]
    starts = torch.cat([strong, strong & (train.y[:, None] == most_disputed)], 1)
    groups = _GroupSearch(train, clean, classes, probe, all_labels >= 0).groups(starts)
    if classes < 3 or any(group.is_firm for group in groups):
        return groups
    # A backdoor for one class is taught with stamped rows of the others, whose labels are right. Those fill the gap.
    for source, target in _most_confused(train, probe, classes):
        start = probe.is_strong & (probe.shown == source) & (train.y == target)
        among = (all_labels == source) | (all_labels == target)
        for group in _GroupSearch(train, clean, classes, probe, among).groups(start[:, None]):
            if group.is_firm and torch.equal(group.becomes, _one_pair(source, target, classes)):
                return [group]
    return groups
