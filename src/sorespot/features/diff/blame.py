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
    """A tensor that several layers share belongs to the first."""
    state = subject.encoder.module.state_dict(keep_vars=True)
    first = {id(value): name for name, value in reversed(state.items())}
    return {
        name: value.detach() if isinstance(value, Tensor) else value
        for name, value in state.items()
        if first[id(value)] == name and not name.endswith("num_batches_tracked")
    }


def _layer_of(name: str) -> str:
    return name.partition(".parametrizations.")[0] if ".parametrizations." in name else name.rpartition(".")[0] or name


def _obstacle(old: Weights, new: Weights) -> str | None:
    if not old or not new:
        return "the format of a model hides its layers' weights"
    if not all(isinstance(value, Tensor) and not value.is_quantized for value in [*old.values(), *new.values()]):
        return "packed weights cannot be swapped; give the rounded weights as floats, in the same network"
    if {name: value.shape for name, value in old.items()} != {name: value.shape for name, value in new.items()}:
        return "the two models' weights differ in their names or shapes"
    return None


def _in_old_order(weights: Weights, order: np.ndarray) -> Weights:
    """The last layer that has a row for each class is taken for the one that names them."""
    by_class = [name for name, value in weights.items() if value.shape[:1] == order.shape]
    last = [name for name in by_class if _layer_of(name) == _layer_of(by_class[-1])]
    return {name: value[np.argsort(order).tolist()] if name in last else value for name, value in weights.items()}


class _Mixes:
    """The margins of some inputs, under any mix of old and new layers."""

    def __init__(self, old: Subject, new: Weights, layers: list[str], x: Tensor, y: Tensor) -> None:
        self._encoder = old.encoder.copy()
        self._x = x
        self._y = y
        self._sides, self._own = (_weights(old), new), _weights(Subject(self._encoder))
        self._names = [[name for name in new if _layer_of(name) == layer] for layer in layers]
        self._holds = (False,) * len(layers)
        self.seen: dict[tuple[bool, ...], Tensor] = {}

    def margins(self, members: tuple[bool, ...]) -> Tensor:
        if members not in self.seen:
            for names, wanted, held in zip(self._names, members, self._holds):
                for name in names if wanted != held else ():
                    self._own[name].copy_(self._sides[wanted][name])
            self._holds = members
            mix = subject_of(self._encoder)  # afresh, as one that compares remembers its embeddings
            self.seen[members] = mix.head.margin(mix.logits(self._x), self._y).cpu()
        return self.seen[members]

    def worth(self, coalitions: Tensor) -> Tensor:
        members = notices.track(coalitions.tolist(), "layers")
        return torch.stack([-self.margins(tuple(one)).mean() for one in members])


def _margin(version: Version, rows: np.ndarray, y: np.ndarray) -> float:
    subject = version.subject
    return float(subject.head.margin(subject.logits(version.source.read(rows).x), version.own(y)).mean())


def blame_layers(old: Version, new: Version, changes: Changes, effort: float) -> Blame | None:
    before = _weights(old.subject)
    after = _weights(new.subject)
    if obstacle := _obstacle(before, after):
        notices.skip("layers", obstacle)
        return None
    after = _in_old_order(after, new.order)
    shares = dict.fromkeys(map(_layer_of, before), 0.0)
    moved = (name for name, value in before.items() if not torch.equal(value, after[name].to(value)))
    layers = list(dict.fromkeys(map(_layer_of, moved)))
    event = "regressed"
    rows = np.flatnonzero(changes.regressed)
    if changes.unlabelled.any() and len(rows) < _FEWEST_INPUTS:
        event = "changed"
        rows = changes.disagreements
    rows = rows[(changes.old.answered & changes.new.answered)[rows]]
    if not layers or not len(rows):
        return Blame(shares, event)

    budget = old.subject.budget
    players = len(layers)
    passes = budget.passes(_SECONDS * effort)
    wanted = min(len(rows), _MOST_INPUTS)
    size = min(wanted, max(_FEWEST_INPUTS, passes // (2 * players + _RESTORED)))
    if size < wanted:
        notices.skip("layers", f"they were weighed on {size} of {len(rows):,} {event} inputs; --effort allows more")
    rows = old.runner.sample(old.source, size, "layers", rows)
    y = changes.old.answer[rows]  # on a regression, that is the label
    mixes = _Mixes(old.subject, after, layers, old.source.read(rows).x, old.own(y))
    orders = None
    if players <= _MOST_EXACT and 2**players <= max(passes // size, 2 * players):
        values = exact_values(mixes.worth, players)
    else:
        orders = min(_MOST_ORDERS, 2 * max(1, passes // (2 * size * players)))
        values = sampled_values(mixes.worth, players, orders, torch.Generator().manual_seed(old.runner.seed))
    start = float(mixes.margins((False,) * players).mean())
    lost = max(start - _margin(new, rows, y), 1e-12)
    if not values.isfinite().all():
        notices.skip("layers", "a mix of old and new layers gives NaN or infinite outputs")
        return None
    shares |= dict(zip(layers, (values / lost).tolist()))
    shares = dict(sorted(shares.items(), key=lambda item: -item[1]))
    is_tangled = max(start - float(margins.mean()) for margins in mixes.seen.values()) > _TANGLED * lost
    if is_tangled:
        notices.skip(
            "layer shares", "they say little, since mixes of old and new layers do far worse than either model"
        )
    undone = {
        layer: int((mixes.margins(tuple(other != layer for other in layers)) > 0).sum())
        for layer in [layer for layer in shares if layer in layers][:_RESTORED]
    }
    return Blame(shares, event, size, orders, undone, is_tangled)
