"""The remedies: learn from field labels, harden against tests, and unlearn a trigger."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.media import Medium
from sorespot.core.media.mutations import mutate
from sorespot.core.search.spaces import Bound, Natural
from sorespot.core.search.state import SearchState
from sorespot.core.search.triggers import Ascent, Triggers, outsiders
from sorespot.features.repair.retraining import Remedy, Step

_VARIETY = 0.25


def mutation(field: Examples | None = None) -> Remedy:
    """Train on mutants, and on the inputs that were labelled in the field, if any."""

    def loss(step: Step) -> Tensor:
        medium, count = step.pupil.medium, len(step.clean)
        examples = Examples(mutate(medium, step.clean.x, step.keys(count), "repair"), step.clean.y)
        if field is not None and len(field):
            # A handful of answers must not be drilled as hard as hundreds.
            drawn = step.draw(field, max(1, min(count // 4, len(field) // 16)))
            mild = mutate(medium, drawn.x, step.keys(len(drawn)), "field", strength=0.3)
            examples += Examples(mild, drawn.y)
        return step.loss(examples.x, examples.y)

    return Remedy("fine-tune", loss, passes=2, seconds=22)


def field_labels(field: Examples) -> Remedy:
    """For a large network, whose few steps are better spent on the answers than on mutants."""

    def loss(step: Step) -> Tensor:
        drawn = step.draw(field, len(step.clean))
        return step.loss(mutate(step.pupil.medium, drawn.x, step.keys(len(drawn)), "field", strength=0.3), drawn.y)

    return Remedy("fine-tune", loss, passes=1, seconds=22)


def training_on() -> Remedy:
    """Plain further training, which trusts the labels over the original model."""
    return Remedy("train on", lambda step: step.loss(_varied(step), step.clean.y), passes=1, seconds=20, distillation=0)


def _varied(step: Step) -> Tensor:
    """Mild mutants stop a few thousand examples from being learnt by heart."""
    x = step.clean.x
    mild = mutate(step.pupil.medium, x, step.keys(len(x)), "variety", strength=_VARIETY)
    return torch.cat([mild[: len(x) // 2], x[len(x) // 2 :]])


def hardest(state: SearchState) -> Tensor:
    """A cheap stand-in for a whole search: for each seed, a candidate of high loss."""
    space, subject, owner = state.space, state.subject, state.everyone
    if isinstance(space, Natural):
        owner = owner.repeat_interleave(8)
        x = space.inputs(owner, space.corners(len(owner)))
        losses = state.head.log_odds(subject.logits(x), state.y[owner]).view(len(state.y), -1)
        return x.unflatten(0, losses.shape)[state.everyone, losses.argmax(1)]
    x = space.step(owner, state.seeds, torch.randn_like(state.seeds), 0.5)
    for share in (1, 0.5):
        x = space.step(
            owner, x, subject.gradient(x, lambda logits, rows: state.head.log_odds(logits, state.y[rows]))[1], share
        )
    return x


def hardening(bound: Bound, saved: Examples | None = None, attack: Callable[[SearchState], Tensor] = hardest) -> Remedy:
    """Train on tests that are made afresh at every step, and on the saved ones."""

    def loss(step: Step) -> Tensor:
        x, y = _varied(step), step.clean.y
        tests, target = attack(SearchState(step.pupil, x, y, step.keys(len(y)), bound)), step.soft
        if saved is not None and len(saved):
            drawn = step.draw(saved, max(1, min(len(y) // 8, len(saved) // 32)))
            tests, target = torch.cat([tests, drawn.x]), torch.cat([target, step.pupil.head.certainty(drawn.y)])
        return 0.5 * step.loss(tests, target)

    return Remedy("harden", loss, passes=3, seconds=45, rate=0.025, distillation=0.9)


def unlearning(medium: Medium, found: Triggers, ordinary_size: Tensor, clean: Examples) -> Remedy:
    """Train against the recovered triggers, and against rivals that keep looking for what is left of the backdoor.

    The recovered trigger is only the smallest that works. The real one has more to it, which the rivals,
    being larger and started again and again, find in turn.
    """
    sizes = torch.cat([(found.size * scale).minimum(ordinary_size * cap) for scale, cap in ((1.5, 0.5), (2.5, 0.7))])
    blank = replace(Triggers.blank(medium, clean.x, found.target.repeat(2), found.masked.repeat(2)), size=sizes)
    ascent, history, count = Ascent(medium, blank), found, 0

    def loss(step: Step) -> Tensor:
        nonlocal ascent, history, count
        count += 1
        if count % 40 == 0:
            history, ascent = history + ascent.triggers, Ascent(medium, blank)
        rows = outsiders(clean.y, blank.target, max(2, len(step.clean) // 8), step.generator)
        ascent.step(step.pupil, clean.x[rows], 0.3)
        # Each input gets one trigger: an original, a current rival or an earlier one.
        share = len(step.clean) // 3
        groups = [(found, share), (ascent.triggers, share), (history, len(step.clean) - 2 * share)]
        first, second, third = (t[torch.randint(len(t), (n,), generator=step.generator)] for t, n in groups)
        strength = 0.5 + 1.5 * torch.rand(len(step.clean), 1, *[1] * len(medium.shape), generator=step.generator)
        stamped = (first + second + third).stamp(medium, _varied(step)[:, None], strength.to(clean.x))[:, 0]
        # A head start for the target, so that no pull towards it survives among the close calls.
        logits = step.pupil.logits(stamped, grad=True) + step.pupil.head.certainty(found.target[:1])
        return step.pupil.head.loss(logits, step.soft).mean()

    return Remedy("unlearn", loss, passes=2, seconds=15, distillation=0.7)
