"""One training loop. Each remedy adds its own loss to a common one that keeps clean behaviour."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.examples import Examples
from sorespot.core.model import Subject
from sorespot.features.repair.depths import Depth

SHARES = (1, 0.8, 0.6, 0.4, 0.2)
"""Of a change to the weights, tried in turn where all of it costs too much."""
SPENDABLE = 0.6
"""Of the allowed drop, on tuning data. The rest is room for the held-out inputs to show that it is within."""


def random_keys(count: int, generator: torch.Generator) -> np.ndarray:
    return torch.randint(2**62, (count,), generator=generator).numpy().astype(np.uint64)


@dataclass(frozen=True)
class Step:
    """What a remedy is given at each step of training."""

    student: Subject
    clean: Examples
    soft: Tensor
    """For the clean batch: its labels, blended with the original model's probabilities."""
    embedding: Tensor
    """For the clean batch, by the original model."""
    embedding_variance: Tensor
    """Among all clean inputs."""
    generator: torch.Generator

    def keys(self, count: int) -> np.ndarray:
        return random_keys(count, self.generator)

    def draw(self, examples: Examples, count: int) -> Examples:
        return examples[torch.randint(len(examples), (count,), generator=self.generator)]

    def loss(self, x: Tensor, target: Tensor) -> Tensor:
        return self.student.head.loss(self.student.logits(x, grad=True), target).mean()


@dataclass(frozen=True)
class Remedy:
    name: str
    loss: Callable[[Step], Tensor]
    passes: int
    """Forward and backward passes for each clean input of a step."""
    seconds: float
    """How long it needs, in the nominal seconds of `Budget`."""
    rate: float = 0.02
    """The peak learning rate, as a share of each weight tensor's typical size."""
    distillation: float = 0.5
    keeps_clean: bool = False
    """Whether its own loss keeps clean behaviour, so that it needs no common one."""
    needs_early_layers: bool = False


def _needs_clean_loss(remedies: Sequence[Remedy]) -> bool:
    return not all(remedy.keeps_clean for remedy in remedies)


def planned_steps(subject: Subject, clean: Examples, remedies: Sequence[Remedy], effort: float) -> int:
    batch = batch_size(subject)
    affordable = subject.budget.passes(sum(remedy.seconds for remedy in remedies)) // (
        3 * batch * (_needs_clean_loss(remedies) + sum(r.passes for r in remedies))
    )
    return max(2, round(effort * max(60, min(affordable, 3000, 120 * len(clean) // batch))))


def batch_size(subject: Subject) -> int:
    return min(64, max(8, subject.encoder.batch_size))


def copy_of(subject: Subject) -> Subject:
    return Subject(subject.encoder.copy())


def shuffled_batches(count: int, batch: int, steps: int, generator: torch.Generator) -> Sequence[Tensor]:
    order = torch.cat([torch.randperm(count, generator=generator) for _ in range(steps * batch // count + 1)])
    return order.split(batch)[:steps]


def descend(student: Subject, learn: Callable[[int], None], steps: int, rate: float, depth: Depth | None) -> None:
    """`learn` leaves a step's gradients. The student stays in eval mode: small batches would spoil its batch norms."""
    weights = [p for p in student.encoder.module.parameters() if p.is_floating_point()]
    as_found = [(p, p.requires_grad) for p in weights]
    # The same relative step moves a deep network's output further.
    rate *= min(1, 5 / max(1, sum(p.ndim > 1 for p in weights)))
    if depth:
        for weight in weights:
            weight.requires_grad_(False)
        weights, rate = depth.weights(student), rate * depth.pace
    rates = [rate * max(float(p.detach().square().mean().sqrt()), 0.01) for p in weights]
    pruned = [(p, p == 0) for p in weights if not p.all()]
    optimiser = torch.optim.Adam([{"params": [p.requires_grad_()]} for p in weights], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, total_steps=steps + 8, pct_start=0.2, cycle_momentum=False
    )
    with torch.enable_grad():
        for step in notices.track(range(steps), "repairing"):
            optimiser.zero_grad()
            learn(step)
            for weight, is_zero in pruned:  # what was pruned, here or by the model's owner, stays so
                if weight.grad is not None:
                    weight.grad.masked_fill_(is_zero, 0)
            torch.nn.utils.clip_grad_norm_(weights, 5)
            optimiser.step()
            schedule.step()
    optimiser.zero_grad()
    for weight, trainable in as_found:
        weight.requires_grad_(trainable)


def retrain(
    teacher: Subject, clean: Examples, remedies: Sequence[Remedy], steps: int, seed: int, depth: Depth | None = None
) -> Subject:
    student, generator = copy_of(teacher), torch.Generator().manual_seed(seed)
    distillation = min(remedy.distillation for remedy in remedies)
    logits, embedding = teacher.embed(clean.x)
    soft = teacher.head.certainty(clean.y).lerp(teacher.head.probabilities(logits), distillation)
    variance = embedding.var(0, correction=0).mean().clamp_min(1e-12)
    batches = shuffled_batches(len(clean), batch_size(teacher), steps, generator)

    def learn(number: int) -> None:
        rows = batches[number]
        step = Step(student, clean[rows], soft[rows], embedding[rows], variance, generator)
        if _needs_clean_loss(remedies):
            step.loss(step.clean.x, step.soft).backward()
        for remedy in remedies:
            remedy.loss(step).backward()

    descend(student, learn, steps, max(remedy.rate for remedy in remedies), depth)
    return student


def backing_off(student: Subject, start: Subject, shares: Sequence[float]) -> Iterator[float]:
    """Leaves the student with each falling share in turn of its change to the weights of `start` (as in WiSE-FT)."""
    for share, earlier in zip(shares, (1, *shares)):
        for weight, origin in zip(student.encoder.module.parameters(), start.encoder.module.parameters()):
            if weight.is_floating_point():
                weight.data.lerp_(origin.data, 1 - share / earlier)
        yield share
