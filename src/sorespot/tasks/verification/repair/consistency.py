"""Hardening an embedding model. It learns from the original's embeddings, and never from the speakers' names.

A loss on the names would let a few dozen speakers pull apart what thousands had taught it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.medium.mutations import mutate
from sorespot.core.model import Subject
from sorespot.core.search.spaces import Bound, Natural, Space
from sorespot.features.repair.depths import Depth
from sorespot.features.repair.retraining import batch_size, copy_of, descend
from sorespot.features.repair.views import Shuffled, random_keys
from sorespot.tasks.verification.repair.speakers import Group

_CONSISTENCY = 2
"""The weight of an embedding's move under a test, against its move from the original's (as in TRADES)."""
_RATE = 0.025
_PASSES = 10  # a step's cost for each input
_CORNERS = 3  # natural changes, of which the worst is trained on
_SECONDS = 45
_FEWEST_STEPS = 20
_ENOUGH_STEPS = 120  # with fewer, the user is told that training was cut short
_MOST_STEPS = 1500
_MOST_EPOCHS = 60


def _batch(subject: Subject) -> int:
    """Halved, since a step holds two graphs."""
    return max(8, batch_size(subject) // 2)


def consistency_steps(subject: Subject, group: Group, bounds: int, effort: float) -> int:
    affordable = subject.budget.passes(_SECONDS) // (_PASSES * _batch(subject))
    steps = max(_FEWEST_STEPS, min(affordable, _MOST_STEPS, _MOST_EPOCHS * len(group) // _batch(subject)))
    if effort * max(affordable, _FEWEST_STEPS) < _ENOUGH_STEPS and affordable < _ENOUGH_STEPS:
        enough = -(-_ENOUGH_STEPS // max(affordable, _FEWEST_STEPS))
        notices.skip("training", f"it was cut short for a model of this size; --effort {enough} trains in full")
    return bounds * max(2, round(effort * steps))


def _clean_and_test(student: Subject, space: Space, others: Tensor) -> tuple[Tensor, Tensor]:
    """The seeds' embeddings, and for each a test that moves it far: inside a ball, towards one of `others`."""
    owner = torch.arange(len(others), device=others.device)
    if isinstance(space, Natural):
        clean = student.logits(space.seeds, grad=True)
        each = owner.repeat_interleave(_CORNERS)
        x = space.inputs(each, space.corners(len(each))).unflatten(0, (-1, _CORNERS))
        kept = (student.logits(x.flatten(0, 1)).unflatten(0, (-1, _CORNERS)) * clean.detach()[:, None]).sum(2)
        return clean, x[owner, kept.argmin(1)]
    point = space.seeds.clone().requires_grad_()
    clean = student.logits(point, grad=True)
    (slope,) = torch.autograd.grad((clean * others).sum(), point, retain_graph=True)
    return clean, space.step(owner, space.seeds, slope.nan_to_num(0, 0, 0), 1)


def consistency_trained(
    original: Subject, group: Group, bounds: list[Bound], steps: int, seed: int, depth: Depth
) -> Subject:
    """A copy of a model of single inputs. The bounds take turns."""
    student = copy_of(original)
    medium = original.medium
    generator = torch.Generator().manual_seed(seed)
    order = Shuffled(len(group), generator)

    def learn(step: int) -> None:
        rows = order.next(_batch(original))
        keys = random_keys(len(rows), generator)
        x = mutate(medium, group.x[rows], keys, "variety")
        others = group.embedding[torch.randint(len(group), (len(x),), generator=generator)]
        clean, test = _clean_and_test(student, bounds[step % len(bounds)].around(medium, x, keys), others)
        drift = F.mse_loss(clean, original.logits(x), reduction="sum")
        sway = F.mse_loss(student.logits(test, grad=True), clean, reduction="sum")
        ((drift + _CONSISTENCY * sway) / len(x)).backward()

    descend(student, learn, steps, _RATE, depth)
    return student
