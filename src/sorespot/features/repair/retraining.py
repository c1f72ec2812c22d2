"""Training to one depth. Each remedy adds its own loss to a common one that keeps clean behaviour."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.features.repair.depths import WHOLE, Depth, cut_before
from sorespot.features.repair.objective import Objective
from sorespot.features.repair.views import Views, random_keys

_FEWEST_STEPS = 60
_MOST_STEPS = 3000
_MOST_EPOCHS = 120  # over the clean inputs
_TRAINING_PASSES = 3  # a backward pass costs two forward ones
_SHALLOW_MATRICES = 5  # the same relative step moves the output of a network with more of them further
_LEAST_WEIGHT_SIZE = 0.01
_LARGEST_GRADIENT = 5
_SMALLEST_BATCH = 8
_LARGEST_BATCH = 64
_WARM_UP = 0.2  # of the schedule
_UNRUN_STEPS = 8  # at the schedule's end, where its rate is near zero


@dataclass(frozen=True)
class Step:
    """What a remedy is given at each step of training."""

    student: Subject
    clean: Examples
    rows: Tensor
    """The clean batch's places among all clean inputs."""
    soft: Tensor
    """For the clean batch: its labels, blended with the original model's probabilities."""
    embedding: Tensor
    """For the clean batch, by the original model."""
    embedding_variance: Tensor
    """Among all clean inputs."""
    views: Views
    objective: Objective

    @property
    def generator(self) -> torch.Generator:
        return self.views.generator

    def keys(self, count: int) -> np.ndarray:
        return random_keys(count, self.generator)

    def draw(self, examples: Examples, count: int) -> Examples:
        return examples[torch.randint(len(examples), (count,), generator=self.generator)]

    def loss(self, x: Tensor, target: Tensor) -> Tensor:
        return self.objective.loss(self.student.logits(x, grad=True), target).mean()

    def logits_of(self, views: Tensor) -> Tensor:
        return self.views.logits(self.student, views)

    def clean_views(self) -> Tensor:
        return self.views.varied(self.views.clean.x, self.rows) if self.views.cut else self.clean.x


@dataclass(frozen=True)
class Remedy:
    name: str
    loss: Callable[[Step], Tensor]
    passes: float
    """Forward and backward passes for each clean input of a step."""
    seconds: float
    """How long it needs, in the nominal seconds of `Budget`."""
    rate: float = 0.02
    """The peak learning rate, as a share of each weight tensor's typical size."""
    distillation: float = 0.5
    keeps_clean: bool = False
    """Whether its own loss keeps clean behaviour, so that it needs no common one."""
    needs_early_layers: bool = False
    uses_views: bool = False
    """Whether it trains only on `Views`, and so is spared the layers that are not trained."""
    enough_inputs: float | None = None
    """How many clean inputs' worth of steps it can use, if it knows."""
    head_pace: float = 1
    """Of the last layer's learning rate, against the others'."""


def _needs_clean_loss(remedies: Sequence[Remedy]) -> bool:
    return not all(remedy.keeps_clean for remedy in remedies)


def batch_size(subject: Subject) -> int:
    return min(_LARGEST_BATCH, max(_SMALLEST_BATCH, subject.encoder.batch_size))


def planned_steps(
    subject: Subject, clean: Examples, remedies: Sequence[Remedy], effort: float, share_run: float = 1
) -> int:
    """The steps that are affordable and of use. `share_run` is how much of the network a kept view goes through."""
    batch = batch_size(subject)
    passes = sum(remedy.passes * (share_run if remedy.uses_views else 1) for remedy in remedies)
    if _needs_clean_loss(remedies):
        passes += share_run
    affordable = subject.budget.passes(sum(remedy.seconds for remedy in remedies)) / (_TRAINING_PASSES * passes)
    stated = (remedy.enough_inputs for remedy in remedies)
    useful = max(_MOST_EPOCHS * len(clean) if enough is None else enough for enough in stated)
    steps = max(_FEWEST_STEPS, min(min(affordable, useful) // batch, _MOST_STEPS))
    return max(2, round(effort * steps))


def copy_of(subject: Subject) -> Subject:
    return Subject(subject.encoder.copy())


def _peak_rates(weights: Sequence[Tensor], rate: float, head_pace: float) -> list[float]:
    """Each tensor's learning rate, in proportion to its typical size. The last layer's is `head_pace` times that."""
    rates = [rate * max(float(weight.square().mean().sqrt()), _LEAST_WEIGHT_SIZE) for weight in weights]
    head = max((place for place, weight in enumerate(weights) if weight.ndim > 1), default=0)
    return rates[:head] + [head_pace * one for one in rates[head:]]


def descend(
    student: Subject, learn: Callable[[int], None], steps: int, rate: float, depth: Depth, head_pace: float = 1
) -> None:
    """Train the student in place, where `learn` leaves each step's gradients.

    It stays in eval mode: small batches would spoil its batch norms.
    """
    everything = [p for p in student.encoder.module.parameters() if p.is_floating_point()]
    as_found = [(weight, weight.requires_grad) for weight in everything]
    matrices = sum(weight.ndim > 1 for weight in everything)
    rate *= depth.pace * min(1, _SHALLOW_MATRICES / max(1, matrices))
    for weight in everything:
        weight.requires_grad_(False)
    weights = depth.weights(student)
    rates = _peak_rates(weights, rate, head_pace)
    pruned = [(weight, weight == 0) for weight in weights if not weight.all()]
    optimiser = torch.optim.Adam([{"params": [weight.requires_grad_()]} for weight in weights], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, total_steps=steps + _UNRUN_STEPS, pct_start=_WARM_UP, cycle_momentum=False
    )
    with torch.enable_grad():
        for step in notices.track(range(steps), "repairing"):
            optimiser.zero_grad()
            learn(step)
            for weight, is_zero in pruned:  # what the model's owner pruned stays so
                if weight.grad is not None:
                    weight.grad.masked_fill_(is_zero, 0)
            torch.nn.utils.clip_grad_norm_(weights, _LARGEST_GRADIENT)
            optimiser.step()
            schedule.step()
    optimiser.zero_grad()
    for weight, trainable in as_found:
        weight.requires_grad_(trainable)


@dataclass(frozen=True)
class Course:
    """What a copy is trained on, at whatever depth."""

    clean: Examples
    logits: Tensor
    embedding: Tensor
    """Those two are the original model's, for the clean inputs."""
    remedies: Sequence[Remedy]
    objective: Objective
    seed: int = 0
    effort: float = 1

    @classmethod
    def of(cls, original: Subject, clean: Examples, remedies: Sequence[Remedy]) -> "Course":
        return cls(clean, *original.embed(clean.x), remedies, Objective(original.head))

    @property
    def soft(self) -> Tensor:
        head = self.objective.head
        distillation = min(remedy.distillation for remedy in self.remedies)
        return head.certainty(self.clean.y).lerp(head.probabilities(self.logits), distillation)


def retrain(start: Subject, course: Course, depth: Depth = WHOLE, steps: int | None = None) -> tuple[Subject, int]:
    """A trained copy, and how many steps it took."""
    clean = course.clean
    remedies = course.remedies
    student = copy_of(start)
    generator = torch.Generator().manual_seed(course.seed)
    views = Views(start, cut_before(start, depth), clean, generator, course.effort)
    steps = steps or planned_steps(start, clean, remedies, course.effort, depth.share if views.cut else 1)
    soft = course.soft
    variance = course.embedding.var(0, correction=0).mean().clamp_min(1e-12)

    def learn(_: int) -> None:
        rows = views.next_rows(clean.x, batch_size(start))
        step = Step(student, clean[rows], rows, soft[rows], course.embedding[rows], variance, views, course.objective)
        if _needs_clean_loss(remedies):
            course.objective.loss(step.logits_of(step.clean_views()), step.soft).mean().backward()
        for remedy in remedies:
            remedy.loss(step).backward()

    rate = max(remedy.rate for remedy in remedies)
    descend(student, learn, steps, rate, depth, max(remedy.head_pace for remedy in remedies))
    return student, steps
