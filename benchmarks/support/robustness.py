"""Judging robustness by the worst case over our PGD and torchattacks' APGD, which no repair trains against."""

import torch
from torch import nn

from sorespot.core import randomness
from sorespot.core.search.spaces import Box
from sorespot.core.search.state import SearchState
from sorespot.core.search.steering import pgd

APGD_STEPS, APGD_TARGETS = 50, 3
_CHUNK, _RADIUS = 32, 0.01


class Wrapped(nn.Module):
    """The peers get the same normalisation, and the same fast memory layout."""

    def __init__(self, subject):
        super().__init__()
        self.subject, self.module = subject, subject.encoder.module.eval()

    def forward(self, x):
        return self.subject.logits(x, grad=torch.is_grad_enabled())


class _Clips(Wrapped):
    """APGD takes pictures and one radius, but each clip has its own. So a picture holds a clip's change, scaled to a
    common radius. Its first pixel names the clip, in steps too wide for the attack to cross."""

    def __init__(self, state, owner):
        super().__init__(state.subject)
        self.seeds, self.reach = state.seeds[owner], (state.space.radii * state.space.support)[owner] / _RADIUS
        names = torch.arange(len(owner))[:, None] / _CHUNK
        self.unchanged = torch.cat([names, torch.full_like(self.seeds, 0.5)], 1)[:, None, None]

    def clips(self, pictures):
        rows, change = (pictures[:, 0, 0, 0] * _CHUNK).round().long(), pictures[:, 0, 0, 1:] - 0.5
        return (self.seeds[rows] + self.reach[rows] * change).clamp(self.subject.medium.low, self.subject.medium.high)

    def forward(self, pictures):
        return super().forward(self.clips(pictures))


def offer(state, owner, x):
    x = state.space.on_grid(owner, x.detach())
    state.offer(owner, x, state.subject.logits(x))


def _survivors(state):
    return state.everyone[~state.found.any(1) & (state.subject.predict(state.seeds) == state.y)]


def apgd(state):
    """On the cross-entropy, then aimed at the likeliest rivals. Each takes the seeds that have survived so far."""
    from torchattacks import APGD, APGDT

    for attack, options in ((APGD, {"loss": "ce"}), (APGDT, {"n_classes": 1 + APGD_TARGETS})):
        if not len(left := _survivors(state)):
            return
        if isinstance(state.space, Box):
            run = attack(Wrapped(state.subject).eval(), "Linf", state.space.radius, APGD_STEPS, **options)
            offer(state, left, run(state.seeds[left], state.y[left]))
            continue
        for owner in left.split(_CHUNK):
            model = _Clips(state, owner).eval()
            run = attack(model, "L2", _RADIUS, APGD_STEPS, **options)
            offer(state, owner, model.clips(run(model.unchanged, state.y[owner])))


def robust_accuracy(subject, tests, bound):
    """The share of `tests` that survives PGD, and the share that survives APGD too."""
    state, shares = (
        SearchState(subject, tests.x, tests.y, randomness.keys_of(map(str, range(len(tests))), 0), bound),
        {},
    )
    for name, attack in (("pgd", pgd), ("worst", apgd)):
        attack(state)
        shares[name] = len(_survivors(state)) / len(tests)
    return shares
