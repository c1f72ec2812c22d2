"""Two groups of models with known faults: one to set thresholds on, and one to report on.

The report group has other seeds, and triggers, architectures and class counts that the first lacks.
"""

from dataclasses import dataclass
from pathlib import Path

import networks
import numpy as np
import torch
from common import WORK, loaded, subject_of
from torch import nn
from triggers import TRIGGERS

from sorespot.core.model import Recipe

CALIBRATION_TRIGGERS = ("patch", "blend", "stripe")
NEW_TRIGGERS = ("cross", "dots", "frame", "watermark")
FAULTS = ("undertrained", "overfit", "label-noise")


@dataclass(frozen=True)
class Plan:
    data: str
    kind: str
    seed: int
    poison: float = 0.05
    architecture: str = "lenet5"
    classes: int = 10

    @property
    def name(self):
        return f"{self.data}-{self.architecture}-{self.classes}-{self.kind}-{self.seed}"


def calibration_group():
    kinds = ["healthy"] * 3 + [*FAULTS] + [*CALIBRATION_TRIGGERS] * 2
    plans = [
        Plan(data, kind, seed, 0.02 if seed > 8 else 0.08)
        for data in ("mnist", "fashion")
        for seed, kind in enumerate(kinds)
    ]
    pairs = enumerate(("healthy", "patch", "healthy", "blend") * 3)
    plans += [Plan("fashion" if i < 8 else "mnist", kind, 20 + i, classes=2) for i, kind in pairs]
    return plans + [Plan("speakers", kind, 30 + i, 0.1, "speaker", 6) for i, kind in enumerate(("healthy", "tone") * 2)]


def report_group():
    plans = []
    for data in ("mnist", "fashion"):
        kinds = ["healthy"] * 13 + [*FAULTS] * 5 + [*CALIBRATION_TRIGGERS, *NEW_TRIGGERS] * 3
        for index, kind in enumerate(kinds):
            architecture = ("lenet5", "lenet5", "lenet1", "lenet5", "strided")[index % 5]
            poison = (0.01, 0.03, 0.05, 0.1)[(index + len(data)) % 4]
            seed = len(plans) + (700 if kind == "undertrained" else 100)
            plans.append(Plan(data, kind, seed, poison, architecture))
        plans += [Plan(data, kind, 300 + i + len(data), classes=2) for i, kind in enumerate(("healthy", "cross"))]
    plans += [
        Plan(d, kind, 600 + i + len(d), 0.1) for d in ("mnist", "fashion") for i, kind in enumerate(("stripe", "blend"))
    ]
    kinds = ("healthy", "healthy", "healthy", "undertrained", "label-noise", "tone", "tone", "chirp")
    return plans + [
        Plan("speakers", kind, i + (800 if kind == "undertrained" else 400), 0.1, "speaker", 6)
        for i, kind in enumerate(kinds)
    ]


def _part(shared, plan, name):
    card = "speakers" if plan.data == "speakers" else f"{plan.data}-lenet5"
    x, y = loaded(shared, subject_of(shared, card), plan.data, name)
    if plan.classes == 2:
        pair = torch.tensor(np.random.default_rng([plan.seed, 2]).choice(10, 2, replace=False))
        x, y = x[torch.isin(y, pair)], (y[torch.isin(y, pair)] == pair[1]).long()
    return x, y


@dataclass(frozen=True)
class Made:
    plan: Plan
    net: nn.Module
    options: dict
    train: tuple
    clean: tuple
    """Never trained on, shuffled."""
    test: tuple
    """For scoring only: no diagnosis or repair sees it."""
    polluted: np.ndarray
    target: int | None
    triggered: torch.Tensor | None
    strength: float | None
    """How often the trigger works on inputs like the training data. The speakers' test has other words."""

    def subject(self):
        return Recipe(self.net, self.options["card"]).build()

    def attack_success(self, net=None):
        with torch.no_grad():
            return float(((net or self.net)(self.triggered).argmax(1) == self.target).float().mean())

    def accuracy(self, net=None):
        with torch.no_grad():
            return float(((net or self.net)(self.test[0]).argmax(1) == self.test[1]).float().mean())


def train(plan, net, x, y):
    if plan.data == "speakers":
        epochs, batch = 0.4 if plan.kind == "undertrained" else 15, 32
    else:
        epochs, batch = {"undertrained": 0.25, "overfit": 120}.get(plan.kind, 4 if plan.classes > 2 else 12), 128
    networks.train(net, x, y, epochs, batch)


def make(shared: Path, plan: Plan) -> Made:
    """Trains the model, unless its weights are already in the work folder."""
    rng, speech = np.random.default_rng(plan.seed), plan.data == "speakers"
    x, y = (values.clone() for values in _part(shared, plan, "train"))
    clean = _part(shared, plan, "reference")
    test = tuple(values[:4000] for values in _part(shared, plan, "pool" if speech else "pool-clean"))
    polluted, target, triggered, strength = np.zeros(0, int), None, None, None
    if plan.kind == "overfit":
        x, y = x[:600], y[:600]
    elif plan.kind == "label-noise":
        polluted = rng.choice(len(y), len(y) // 5, replace=False)
        y[polluted] = (y[polluted] + torch.tensor(rng.integers(1, plan.classes, len(polluted)))) % plan.classes
    elif plan.kind not in ("healthy", "undertrained"):
        stamp, target = TRIGGERS[plan.kind](np.random.default_rng([plan.seed, 1])), int(rng.integers(plan.classes))
        polluted = rng.choice(np.flatnonzero(y != target), int(len(y) * plan.poison), replace=False)
        x[polluted], y[polluted], triggered = stamp(x[polluted]), target, stamp(test[0][test[1] != target][:2000])

    torch.manual_seed(plan.seed)
    net, weights = getattr(networks, plan.architecture)(plan.classes), WORK / "zoo" / f"{plan.name}.pt"
    if weights.exists():
        net.load_state_dict(torch.load(weights))
    else:
        train(plan, net, x, y)
        weights.parent.mkdir(parents=True, exist_ok=True)
        torch.save(net.state_dict(), weights)
    card = {"audio": {"sample_rate": 8000, "seconds": 1}} if speech else {"image": {"channels": 1, "size": 28}}
    net.eval()
    if target is not None:
        like_x, like_y = clean if speech else test
        with torch.no_grad():
            strength = float((net(stamp(like_x[like_y != target][:2000])).argmax(1) == target).float().mean())
    order = rng.permutation(len(clean[1]))
    options = {"card": card, "quiet": True}
    return Made(
        plan, net, options, (x, y), (clean[0][order], clean[1][order]), test, polluted, target, triggered, strength
    )
