"""Which layer is to blame: the Shapley value of each layer's new weights.

The players are the layers whose weights changed. A coalition is the old network with its members' new weights, and its
worth is the margin that the regressed inputs lose in it. A margin moves smoothly where a count of errors jumps, so few
inputs and few orders are enough.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.model import Subject
from sorespot.core.model.subject import subject_of
from sorespot.core.neural.shapley import exact_values, sampled_values
from sorespot.features.diff.changes import Changes
from sorespot.features.diff.versions import Version

_SECONDS = 12  # at an effort of 1
_MOST_INPUTS = 256
_FEWEST_INPUTS = 8
_MOST_ORDERS = 16  # of the layers, where values are sampled
_MOST_EXACT = 8  # layers whose values may be enumerated
_RESTORED = 5  # layers that are also put back one by one
_TANGLED = 1.5
"""Where a mix loses this many times the margin that the new model does, the layers work only with their own kind."""

Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class Blame:
    shares: dict[str, float]
    """For every layer, highest first. They sum to 1 where nothing but the weights differs."""
    event: str
    inputs: int = 0
    orders: int | None = None
    """How many were sampled. None where the values are exact."""
    undone: Mapping[str, int] | None = None
    """For the first few layers: the inputs that the new model gets back with that layer's old weights."""
    is_tangled: bool = False


def _weights(subject: Subject) -> Weights:
    """The weights by name. A tensor that several layers share belongs to the first."""
    state = subject.encoder.module.state_dict(keep_vars=True)
    first = {id(value): name for name, value in reversed(state.items())}
    return {
        name: value.detach() if isinstance(value, Tensor) else value
        for name, value in state.items()
        if first[id(value)] == name and not name.endswith("num_batches_tracked")
    }


def _layer_of(name: str) -> str:
    if ".parametrizations." in name:
        return name.partition(".parametrizations.")[0]
    return name.rpartition(".")[0] or name


def _obstacle(old: Weights, new: Weights) -> str | None:
    """Why the two sets of weights cannot be mixed, if they cannot."""
    if not old or not new:
        return "the format of a model hides its layers' weights"
    if not all(isinstance(value, Tensor) and not value.is_quantized for value in [*old.values(), *new.values()]):
        return "packed weights cannot be swapped; give the rounded weights as floats, in the same network"
    if {name: value.shape for name, value in old.items()} != {name: value.shape for name, value in new.items()}:
        return "the two models' weights differ in their names or shapes"
    return None


def _in_old_order(weights: Weights, order: np.ndarray) -> Weights:
    """The weights with the output layer, the last that has a row for each class, in the old order of classes."""
    by_class = [name for name, value in weights.items() if value.shape[:1] == order.shape]
    last = [name for name in by_class if _layer_of(name) == _layer_of(by_class[-1])]
    return {name: value[np.argsort(order).tolist()] if name in last else value for name, value in weights.items()}


class _Mixes:
    """The margins of some inputs, under any mix of old and new layers."""

    def __init__(self, old: Subject, new: Weights, layers: list[str], x: Tensor, y: Tensor) -> None:
        self._encoder = old.encoder.copy()
        self._x = x
        self._y = y
        self._old = _weights(old)
        self._new = new
        self._mixed = _weights(Subject(self._encoder))
        self._names = [[name for name in new if _layer_of(name) == layer] for layer in layers]
        self._loaded = (False,) * len(layers)
        self.seen: dict[tuple[bool, ...], Tensor] = {}

    def _load(self, members: tuple[bool, ...]) -> None:
        """Give the members their new weights, and the rest their old ones. Only layers that differ are copied."""
        for names, is_member, was_member in zip(self._names, members, self._loaded):
            if is_member != was_member:
                weights = self._new if is_member else self._old
                for name in names:
                    self._mixed[name].copy_(weights[name])
        self._loaded = members

    def margins(self, members: tuple[bool, ...]) -> Tensor:
        if members not in self.seen:
            self._load(members)
            mix = subject_of(self._encoder)  # afresh, as one that compares remembers its embeddings
            self.seen[members] = mix.head.margin(mix.logits(self._x), self._y).cpu()
        return self.seen[members]

    def worth(self, coalitions: Tensor) -> Tensor:
        members = notices.track(coalitions.tolist(), "layers")
        return torch.stack([-self.margins(tuple(one)).mean() for one in members])


def _mean_margin(version: Version, rows: np.ndarray, y: np.ndarray) -> float:
    subject = version.subject
    return float(subject.head.margin(subject.logits(version.source.read(rows).x), version.own(y)).mean())


def _changed_layers(old: Weights, new: Weights) -> list[str]:
    changed = (name for name, value in old.items() if not torch.equal(value, new[name].to(value)))
    return list(dict.fromkeys(map(_layer_of, changed)))


def _rows_to_explain(changes: Changes) -> tuple[str, np.ndarray]:
    """What happened, and to which rows: the regressions, or all disagreements while labels show too few of those."""
    event = "regressed"
    rows = np.flatnonzero(changes.regressed)
    if changes.unlabelled.any() and len(rows) < _FEWEST_INPUTS:
        event = "changed"
        rows = changes.disagreements
    both_answered = changes.old.answered & changes.new.answered
    return event, rows[both_answered[rows]]


def _sample_size(available: int, players: int, passes: int, event: str) -> int:
    """How many inputs fit in the passes, with two orders of the layers and the layers that are put back."""
    wanted = min(available, _MOST_INPUTS)
    size = min(wanted, max(_FEWEST_INPUTS, passes // (2 * players + _RESTORED)))
    if size < wanted:
        notices.skip("layers", f"they were weighed on {size} of {available:,} {event} inputs; --effort allows more")
    return size


def _shapley_values(mixes: _Mixes, players: int, affordable: int, seed: int) -> tuple[Tensor, int | None]:
    """Each layer's value from about `affordable` mixes, and how many orders were sampled: None if it is exact."""
    if players <= _MOST_EXACT and 2**players <= max(affordable, 2 * players):
        return exact_values(mixes.worth, players), None
    orders = min(_MOST_ORDERS, 2 * max(1, affordable // (2 * players)))
    return sampled_values(mixes.worth, players, orders, torch.Generator().manual_seed(seed)), orders


def _recovered_without(layer: str, layers: list[str], mixes: _Mixes) -> int:
    """How many inputs the new model gets back with that layer's old weights."""
    all_others = tuple(other != layer for other in layers)
    return int((mixes.margins(all_others) > 0).sum())


def blame_layers(old: Version, new: Version, changes: Changes, effort: float) -> Blame | None:
    """Share the lost margin out among the layers. None where the two models' weights cannot be mixed."""
    old_weights = _weights(old.subject)
    new_weights = _weights(new.subject)
    if obstacle := _obstacle(old_weights, new_weights):
        notices.skip("layers", obstacle)
        return None
    new_weights = _in_old_order(new_weights, new.order)
    shares = dict.fromkeys(map(_layer_of, old_weights), 0.0)
    layers = _changed_layers(old_weights, new_weights)
    event, rows = _rows_to_explain(changes)
    if not layers or not len(rows):
        return Blame(shares, event)

    passes = old.subject.budget.passes(_SECONDS * effort)
    size = _sample_size(len(rows), len(layers), passes, event)
    rows = old.runner.sample(old.source, size, "layers", rows)
    y = changes.old.answer[rows]  # on a regression, that is the label
    mixes = _Mixes(old.subject, new_weights, layers, old.source.read(rows).x, old.own(y))
    values, orders = _shapley_values(mixes, len(layers), passes // size, old.runner.seed)
    if not values.isfinite().all():
        notices.skip("layers", "a mix of old and new layers gives NaN or infinite outputs")
        return None

    old_margin = float(mixes.margins((False,) * len(layers)).mean())
    lost_margin = max(old_margin - _mean_margin(new, rows, y), 1e-12)
    shares |= dict(zip(layers, (values / lost_margin).tolist()))
    shares = dict(sorted(shares.items(), key=lambda item: -item[1]))
    worst_margin = min(float(margins.mean()) for margins in mixes.seen.values())
    is_tangled = old_margin - worst_margin > _TANGLED * lost_margin
    if is_tangled:
        notices.skip(
            "layer shares", "they say little, since mixes of old and new layers do far worse than either model"
        )
    most_to_blame = [layer for layer in shares if layer in layers][:_RESTORED]
    undone = {layer: _recovered_without(layer, layers, mixes) for layer in most_to_blame}
    return Blame(shares, event, size, orders, undone, is_tangled)
