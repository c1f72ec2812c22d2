"""Encoders' opinions as further signals: what the classes' names say, and which class's inputs lie nearest.

Each is first scaled by how well it tells the labels apart, so that a useless one is flat and does no harm. Labels from
the reference say nothing of a model in a changed field. There the names do, as no encoder was trained on the reference.

Two kinds of noise are fitted: `slips` is the share of the names' opinions that are random, and `astray` is the share of
the model's answers that are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sorespot.core.model.head import Head
from sorespot.features.select.embedding_signals import closeness, whitened
from sorespot.features.select.signals import PartialSignal, Signals
from sorespot.features.select.stacking import Stacked, fitted_weights, stacked

NAMES = "class names"

# Set on the tuning pairs of the photo panel, as they are and spoilt.
NAMES_WEIGHT = 0.47
CENTRE_WEIGHT = 0.38
_CEDED_WEIGHT = 0.4
"""How much of their weight the model's own signals lose to a sure opinion."""

_BELIEF_ROWS = 10  # labels that the belief about the pool is worth, in scaling an opinion
_NAME_SCALES = torch.logspace(-1.3, 0.08, 12).tolist()
_SLIPS = (0.001, 0.01, 0.05, 0.15, 0.3)
_SLIP_COST = 0.1  # in the loss, so that the model is doubted before the names where both would fit
_CENTRE_SCALES = torch.logspace(0, 1.6, 12).tolist()
_LEAST_GAIN = 0.02  # in log likelihood for each label, by which an opinion must beat a flat one
_LUCK = 1.5  # and by this in all
_ASTRAY = torch.linspace(0, 0.95, 39)
_MOST_ASTRAY_UNCHECKED = 0.7  # beyond it, names that fit badly look like a model that does
_FEWEST_LABELS = 20  # that can tell the two apart
_ASTRAY_COST = 10  # in log likelihood, of thinking that all answers are
_MIX_PRIOR = 3.0  # inputs of each class, towards no offset
_FEWEST_SAMPLED = 200  # from which the sample sets how sure the model is of the other rows
_LEAST_LOG = -30.0


@dataclass(frozen=True)
class Opinion:
    """One encoder's, on the rows that it was shown."""

    embedding: Tensor
    names: Tensor | None = None
    """Its logits for the classes' names, if it reads them."""


@dataclass(frozen=True)
class Consulted:
    pool_places: Tensor
    stands_for: Tensor
    """How many of the pool's rows each of those stands for: more than one if it is of a random sample."""
    reference_places: Tensor
    """In the table of signals, which begins with the pool."""
    opinions: Sequence[Opinion]

    @property
    def places(self) -> Tensor:
        return torch.cat([self.pool_places, self.reference_places])


@dataclass(frozen=True)
class _Shown:
    """The belief without encoders, on the rows that they were shown."""

    log_p: Tensor
    y: Tensor
    worth: Tensor
    """Of each row of the pool. They add up to 1."""

    @property
    def pool_size(self) -> int:
        return len(self.worth)

    @property
    def labels(self) -> int:
        return int((self.y >= 0).sum())

    def of_labels(self, q: Tensor) -> Tensor:
        """Each labelled row's probability of its label."""
        return q[self.y >= 0].gather(1, self.y[self.y >= 0, None])[:, 0]

    def loss(self, of_labels: Tensor, of_pool: Tensor) -> float:
        """The mean over the labels, and over the few that the belief about the pool is worth."""
        return float((_BELIEF_ROWS * of_pool - of_labels.clamp_min(1e-9).log().sum()) / (self.labels + _BELIEF_ROWS))

    def is_clear(self, gain: float) -> bool:
        """Whether a gain in that loss over a flat opinion is more than luck."""
        return gain > _LEAST_GAIN + _LUCK / (self.labels + _BELIEF_ROWS)


def _with_slips(q: Tensor, slips: float, classes: int) -> Tensor:
    """`q` with a share of noise. A name that means something else to the encoder is wrong however sure it is."""
    return (1 - slips) * q + slips / classes


def _names_setting(shown: _Shown, names: Tensor, most_astray: float) -> tuple[float, float]:
    """The scale of its logits and its share of slips, by the labels and by the pool's likeliest classes.

    Some of those may be astray, and contradict even the surest names. The scale is zero for names that say nothing.
    """
    classes = names.shape[1]
    confidence, likeliest = shown.log_p[: shown.pool_size].exp().max(1)
    astray = _ASTRAY[min(most_astray, _MOST_ASTRAY_UNCHECKED) >= _ASTRAY, None]
    right = (1 - astray) * confidence + astray / classes
    losses = {}
    for scale in _NAME_SCALES:
        q = (scale * names).softmax(1)
        of_labels = shown.of_labels(q)
        of_likeliest = q[: shown.pool_size].gather(1, likeliest[:, None])[:, 0]
        for slips in _SLIPS:
            agreed = _with_slips(of_likeliest, slips, classes)
            chance = agreed * right + (1 - agreed) * (1 - right) / (classes - 1)
            of_pool = (-chance.clamp_min(1e-9).log() @ shown.worth).min()
            losses[scale, slips] = shown.loss(_with_slips(of_labels, slips, classes), of_pool) + _SLIP_COST * slips
    best = min(losses, key=losses.__getitem__)
    return best if shown.is_clear(math.log(classes) - losses[best]) else (0, 0)


def _by_names(shown: _Shown, names: Tensor, most_astray: float) -> Tensor:
    """Log probabilities by the names, each offset so that it is given as often as the reference's labels say."""
    scale, slips = _names_setting(shown, names, most_astray)
    log_q = _with_slips((scale * names).softmax(1), slips, names.shape[1]).log()
    labelled = shown.pool_size + (shown.y[shown.pool_size :] >= 0).nonzero()[:, 0]
    counts = torch.bincount(shown.y[labelled], minlength=names.shape[1])
    offset = ((counts + _MIX_PRIOR) / (log_q[labelled].exp().sum(0) + _MIX_PRIOR)).log()
    return (log_q + _sharpness(log_q) ** 0.5 * offset).log_softmax(1)


def _share_astray(log_p: Tensor, log_q: Tensor) -> float:
    """The share of the answers that have nothing to do with the truth, if the names' opinion is calibrated."""
    fit = (log_p + log_q).exp().sum(1) * log_p.shape[1]
    likelihood = ((1 - _ASTRAY[:, None]) * fit + _ASTRAY[:, None]).clamp_min(1e-9).log().sum(1)
    return float(_ASTRAY[(likelihood - _ASTRAY_COST * _ASTRAY).argmax()])


def _excess_astray(shown: _Shown, log_q: Tensor) -> float:
    """The pool's share astray, less the reference's, where the model and the names differ for other reasons."""
    size = shown.pool_size
    return max(0.0, _share_astray(shown.log_p[:size], log_q[:size]) - _share_astray(shown.log_p[size:], log_q[size:]))


def _most_astray(shown: _Shown, spaces: Sequence[Tensor]) -> float:
    """An upper bound on the share astray: the share of answers that differ from those to similar inputs.

    Without labels, names that are wrong in a regular way look like a model gone astray, and only this tells them apart.
    """
    if shown.labels >= _FEWEST_LABELS:
        return 1.0
    likeliest = shown.log_p.argmax(1)
    members = torch.eye(shown.log_p.shape[1])[likeliest]
    are_odd = (closeness(points, members).argmax(1) != likeliest for points in spaces)
    return min(float(is_odd[: shown.pool_size].float() @ shown.worth) for is_odd in are_odd)


def _by_centres(shown: _Shown, points: Tensor, believed: Tensor) -> Tensor:
    """Log probabilities, from the other rows' labels, or else from what is `believed` of them."""
    members = believed.clone()
    members[shown.y >= 0] = torch.eye(believed.shape[1])[shown.y[shown.y >= 0]]
    cosines = closeness(points, members)

    def loss(scale: float) -> float:
        log_q = (scale * cosines).log_softmax(1)
        return shown.loss(shown.of_labels(log_q.exp()), -(believed * log_q)[: shown.pool_size].sum(1) @ shown.worth)

    scale = min(_CENTRE_SCALES, key=loss)
    if not shown.is_clear(loss(0) - loss(scale)):
        scale = 0
    return (scale * cosines).log_softmax(1)


def _sharpness(log_q: Tensor) -> float:
    """One minus the mean normalised entropy: 0 for an opinion that is flat, and 1 for one that is certain."""
    entropy = float(-(log_q.exp() * log_q).sum(1).mean())
    return max(0.0, 1 - entropy / math.log(log_q.shape[1]))


@dataclass(frozen=True, kw_only=True)
class _OwnSignals(Signals):
    """The model's own signals, already weighed, as one."""

    weight: float

    NAMES: ClassVar = ("the model's signals",)
    PRIOR_ROWS = 100

    def given(self, y: Tensor) -> list[Tensor]:
        return [self.log_p]

    def tuned_weights(self, y: Tensor) -> Tensor:
        return torch.tensor([self.weight])


@dataclass(frozen=True)
class Advice:
    """What the encoders add to a belief."""

    log_p: Tensor
    """The belief without them, for all rows, with the doubt that they have cast on the pool as a whole."""
    astray: float
    partial_signals: Sequence[PartialSignal]
    """For the rows that they were shown."""
    sharpness: dict[str, float]

    @classmethod
    def of(cls, logits: Tensor, y: Tensor, pool_size: int, consulted: Consulted) -> "Advice":
        places = consulted.places
        log_p = logits.log_softmax(1).clamp_min(_LEAST_LOG)
        shown = _Shown(log_p[places], y[places], consulted.stands_for / consulted.stands_for.sum())
        spaces = [whitened(one.embedding) for one in consulted.opinions]
        most_astray = _most_astray(shown, spaces)
        named = [_by_names(shown, one.names, most_astray) for one in consulted.opinions if one.names is not None]
        by_names = torch.stack(named).mean(0) if named else torch.zeros_like(shown.log_p)
        astray = min(most_astray, _excess_astray(shown, by_names.log_softmax(1)))
        if astray:
            log_p[:pool_size] = ((1 - astray) * log_p[:pool_size].exp() + astray / log_p.shape[1]).log()
        believed = (log_p[places] + by_names).softmax(1)
        by_centres = torch.stack([_by_centres(shown, points, believed) for points in spaces]).mean(0)
        everywhere = torch.arange(len(places))
        partial_signals = [
            PartialSignal("encoders' class centres", everywhere, by_centres.clamp_min(_LEAST_LOG), CENTRE_WEIGHT)
        ]
        if named:
            partial_signals.append(PartialSignal(NAMES, everywhere, by_names.clamp_min(_LEAST_LOG), NAMES_WEIGHT))
        sharpness = {
            signal.name: _sharpness(signal.values[: shown.pool_size].log_softmax(1)) for signal in partial_signals
        }
        return cls(log_p, astray, partial_signals, sharpness)


def _like_the_sample(head: Head, log_p: Tensor, sampled: Tensor, believed: Tensor) -> Tensor:
    """The belief about rows that no encoder saw, as sure as it proved to be on a sample of them."""
    if len(sampled) < _FEWEST_SAMPLED:
        return log_p
    return log_p * fitted_weights(head, log_p[sampled, :, None], believed, torch.ones(len(sampled)), torch.ones(1))


def advised(head: Head, own: Stacked, y: Tensor, pool_size: int, consulted: Consulted) -> Stacked:
    """The belief with the encoders' signals on the stack."""
    y = y.cpu()
    advice = Advice.of(own.logits.cpu(), y, pool_size, consulted)
    places = consulted.places
    signals = _OwnSignals(
        head=head,
        log_p=advice.log_p[places],
        pool_size=len(consulted.pool_places),
        weight=1 - _CEDED_WEIGHT * max(advice.sharpness.values()),
    )
    joint = stacked([(signals, 1)], advice.partial_signals, y[places])
    is_sampled = consulted.stands_for > 1
    believed = head.probabilities(joint.logits[: len(is_sampled)][is_sampled])
    logits = _like_the_sample(head, advice.log_p, consulted.pool_places[is_sampled], believed)
    weights = own.weights | joint.weights
    return Stacked(logits.index_copy(0, places, joint.logits).to(own.logits), weights, advice.sharpness)
