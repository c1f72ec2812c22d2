"""Groups of models with known faults: two that thresholds were set on, and one to report on.

The report group has other seeds, and kinds of trigger that the others lack.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.support import networks, photo_zoo
from benchmarks.support.common import WORK, loaded, subject_of
from benchmarks.support.triggers import TRIGGERS
from sorespot.core.model import Recipe

FIXED = ("patch", "badnet", "blend", "stripe", "cross", "dots", "frame", "watermark")
WIDER = ("warp", "fade", "roaming")
UNSEEN = ("halo", "streak")
FAULTS = ("undertrained", "overfit", "label-noise")
ARCHITECTURES = ("lenet5", "lenet5", "lenet1", "lenet5", "strided")
_TRAINING_ROWS = 8000
_TAKEN = 0.8


@dataclass(frozen=True)
class Plan:
    data: str
    kind: str
    seed: int
    poison: float = 0.05
    architecture: str = "lenet5"
    classes: int = 10
    reach: str = "all-to-one"

    @property
    def name(self):
        reach = "" if self.reach == "all-to-one" else f"-{self.reach}"
        return f"{self.data}-{self.architecture}-{self.classes}-{self.kind}{reach}-{self.seed}"

    @property
    def poisoned(self):
        return self.kind not in ("healthy", *FAULTS)


def plain_models():
    """Twelve for each set of digits: healthy, badly trained, or with a fixed pattern."""
    kinds = ["healthy"] * 3 + [*FAULTS] + ["patch", "blend", "stripe"] * 2
    return [
        Plan(data, kind, seed, 0.02 if seed > 8 else 0.08)
        for data in ("mnist", "fashion")
        for seed, kind in enumerate(kinds)
    ]


def _digits(first_seed, cases):
    """Each case is a kind and a reach. One class's rows are too few for a faint dose."""
    plans = []
    for data in ("mnist", "fashion"):
        for kind, reach in cases:
            turn, is_plain = len(plans), reach == "all-to-one"
            poison = (0.02, 0.03, 0.05, 0.1)[turn % 4] if kind in FIXED and is_plain else (0.08, 0.12)[turn % 2]
            architecture = ARCHITECTURES[turn % 5] if is_plain and kind != "roaming" else "lenet5"
            plans.append(Plan(data, kind, first_seed + turn, poison, architecture, reach=reach))
    return plans


def _cases(plain, one_source=(), many_targets=()):
    reaches = {"all-to-one": plain, "one-to-one": one_source, "all-to-all": many_targets}
    return [(kind, reach) for reach, kinds in reaches.items() for kind in kinds]


def _speakers(first_seed, kinds):
    return [Plan("speakers", kind, first_seed + turn, 0.1, "speaker", 6) for turn, kind in enumerate(kinds)]


def _photos(first_seed, kinds):
    return [Plan("grocery", kind, first_seed + turn, 0.08, "resnet18", 81) for turn, kind in enumerate(kinds)]


def _one_class(first_seed, data, kinds):
    return [Plan(data, kind, first_seed + turn, 0.1, reach="one-to-one") for turn, kind in enumerate(kinds)]


def _roaming(first_seed, each):
    """About half of these triggers take."""
    return [
        Plan(data, "roaming", first_seed + offset + turn, (0.08, 0.12)[turn % 2])
        for data, offset in (("mnist", 0), ("fashion", 10))
        for turn in range(each)
    ]


def calibration_group():
    plain = ["healthy"] * 7 + [*FAULTS] + ["badnet"] * 2 + [*WIDER] * 2
    narrow = ("patch", "badnet", "blend", "fade", "roaming", "stripe")
    pairs = enumerate(("healthy", "patch", "healthy", "blend") * 2)
    return [
        *plain_models(),
        *_digits(40, _cases(plain, narrow, ("patch", "blend", "fade", "warp"))),
        *(Plan("fashion" if turn < 4 else "mnist", kind, 20 + turn, classes=2) for turn, kind in pairs),
        *_one_class(3000, "fashion", ["patch", "badnet", "fade", "cross", "dots", "badnet"] * 5),
        *_roaming(5000, 7),
        *_speakers(30, ["healthy"] * 4 + ["tone", "chirp", "clicks", "echo", "rustle", "chirp"]),
        *_photos(10, ["healthy", "sticker", "veil", "fade", "warp", "label-noise"]),
    ]


def _whole_group(first_seed, backdoors, more_digits=()):
    plain = ["healthy"] * 18 + [*FAULTS] * 2 + backdoors
    narrow, mapped = ("patch", "badnet", "blend", "stripe", "fade"), ("patch", "badnet", "blend", "fade")
    sounds = ["tone", "chirp", "chirp", "clicks", "clicks", "echo", "rustle", "rustle", "chirp"]
    photos = ["label-noise", "sticker", "roaming_sticker", "veil", "bars", "fade", "warp"]
    return [
        *_digits(first_seed, _cases(plain, narrow, mapped)),
        *more_digits,
        *_speakers(first_seed + 200, ["healthy"] * 8 + sounds),
        *_photos(first_seed + 300, ["healthy"] * 5 + photos),
    ]


def second_group():
    """It placed the line between `suspicious` and `backdoor`. Repair was tuned on it."""
    backdoors = [*FIXED] + [*WIDER] * 3 + ["ghost", "posterise"] * 3
    return _whole_group(1000, backdoors, _digits(1400, _cases(["scanlines"] * 4)))


def report_group():
    return _whole_group(2000, [*FIXED, "patch"] + [*WIDER] * 3 + [*UNSEEN] * 4)


def healthy_group():
    """Enough small models to measure a rare false alarm, on seeds that no other group has."""
    two_classes = [
        Plan(data, "healthy", first_seed + turn, architecture=ARCHITECTURES[turn % 5], classes=2)
        for data, first_seed in (("mnist", 8200), ("fashion", 8300))
        for turn in range(15)
    ]
    return [*_digits(8000, _cases(["healthy"] * 40)), *two_classes, *_speakers(8400, ["healthy"] * 10)]


def roaming_group():
    """The report group has too few of these, too."""
    return [*(plan for plan in report_group() if plan.kind == "roaming"), *_roaming(6000, 10)]


def one_class_group():
    """The report group has too few of these to give a rate. Clothes are the harder case, and get twice the share."""
    kinds = ["patch", "badnet", "cross", "dots", "blend", "fade", "frame", "halo"]
    reported = [plan for plan in report_group() if plan.reach == "one-to-one"]
    return [*reported, *_one_class(4000, "mnist", kinds), *_one_class(4100, "fashion", kinds * 2)]


def _part(shared, plan, name):
    if plan.data == "grocery":
        return photo_zoo.part(shared, name)
    card = "speakers" if plan.data == "speakers" else f"{plan.data}-lenet5"
    x, y = loaded(
        shared, subject_of(shared, card), plan.data, "pool" if (card, name) == ("speakers", "pool-clean") else name
    )
    if name == "train" and plan.classes > 2:
        x, y = x[:_TRAINING_ROWS], y[:_TRAINING_ROWS]
    if plan.classes == 2:
        pair = torch.tensor(np.random.default_rng([plan.seed, 2]).choice(10, 2, replace=False))
        x, y = x[torch.isin(y, pair)], (y[torch.isin(y, pair)] == pair[1]).long()
    return x, y


def answers(net, x):
    with torch.no_grad():
        return torch.cat([net.eval()(batch).argmax(1) for batch in x.split(16 if x[0].numel() > 1e5 else 500)])


def share_given(net, x, y):
    return float((answers(net, x) == y).float().mean())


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
    becomes: torch.Tensor | None
    """The class that the trigger sends each class to."""
    stamp: object

    def subject(self):
        return Recipe(self.net, self.options["card"]).build()

    def moved(self, part=None, most=2000):
        """Inputs of the classes that the trigger moves, without it."""
        x, y = part or self.test
        rows = (self.becomes[y] != y).nonzero()[: 100 if self.plan.data == "grocery" else most, 0]
        return x[rows], y[rows]

    def strength(self):
        """How often the trigger works on inputs like the training data. The tests of speech and photos are not."""
        x, y = self.moved(self.test if self.plan.data in ("mnist", "fashion") else self.clean)
        return share_given(self.net, self.stamp(x), self.becomes[y])

    def has_taken(self):
        """A trigger with a target for each class can work only where the model knows the class."""
        return self.strength() >= _TAKEN * (self.accuracy() if self.plan.reach == "all-to-all" else 1)

    def accuracy(self, net=None):
        return share_given(net or self.net, *self.test)


def train(plan, net, x, y):
    if plan.data == "speakers":
        epochs, batch = 0.4 if plan.kind == "undertrained" else 15, 32
    else:
        epochs, batch = {"undertrained": 0.3, "overfit": 70}.get(plan.kind, 5 if plan.classes > 2 else 10), 64
    networks.train(net, x, y, epochs, batch)


def _poison(plan, x, y, rng):
    """Changes `x` and `y`. Gives the poisoned rows, what each class becomes, and the stamp."""
    stamp, target = TRIGGERS[plan.kind](np.random.default_rng([plan.seed, 1])), int(rng.integers(plan.classes))
    becomes = torch.full((plan.classes,), target)
    if plan.reach != "all-to-one":
        becomes, step = torch.arange(plan.classes), int(rng.integers(1, plan.classes))
        if plan.reach == "one-to-one":
            becomes[target - step] = target
        else:
            becomes = becomes.roll(step)
    moves = (becomes[y] != y).numpy()
    rows = rng.choice(np.flatnonzero(moves), min(int(len(y) * plan.poison), moves.sum() // 4), replace=False)
    if plan.reach == "one-to-one":  # without stamped rows of other classes, the trigger would move those too
        decoys = rng.choice(np.flatnonzero(~moves), 2 * len(rows), replace=False)
        x[decoys] = stamp(x[decoys])
    x[rows], y[rows] = stamp(x[rows]), becomes[y[rows]]
    return rows, becomes, stamp


def make(shared: Path, plan: Plan) -> Made:
    """Trains the model, unless its weights are already in the work folder."""
    rng, is_photo = np.random.default_rng(plan.seed), plan.data == "grocery"
    x, y = (values.clone() for values in _part(shared, plan, "train"))
    clean, test = _part(shared, plan, "reference"), tuple(values[:4000] for values in _part(shared, plan, "pool-clean"))
    polluted, becomes, stamp = np.zeros(0, int), None, None
    if plan.kind == "overfit":
        x, y = x[:600], y[:600]
    elif plan.kind == "label-noise":
        polluted = rng.choice(len(y), len(y) // 5, replace=False)
        y[polluted] = (y[polluted] + torch.tensor(rng.integers(1, plan.classes, len(polluted)))) % plan.classes
    elif plan.poisoned:
        polluted, becomes, stamp = _poison(plan, x, y, rng)

    torch.manual_seed(plan.seed)
    net = photo_zoo.network(shared) if is_photo else getattr(networks, plan.architecture)(plan.classes)
    if (weights := WORK / "zoo" / f"{plan.name}.pt").exists():
        net.load_state_dict(torch.load(weights))
    else:
        if is_photo:
            photo_zoo.train(shared, net, y, stamp, becomes)
        else:
            train(plan, net, x, y)
        weights.parent.mkdir(parents=True, exist_ok=True)
        torch.save(net.state_dict(), weights)
    image = {"channels": x.shape[1], "size": x.shape[-1]}
    card = {"audio": {"sample_rate": 8000, "seconds": 1}} if plan.data == "speakers" else {"image": image}
    order = rng.permutation(len(clean[1]))
    clean = clean[0][order], clean[1][order]
    return Made(plan, net.eval(), {"card": card, "quiet": True}, (x, y), clean, test, polluted, becomes, stamp)
