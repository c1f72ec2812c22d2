"""DeepSensor on the grocery model: excitable neurons against other guides, and retraining on each one's tests."""

import time
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import t

from benchmarks.generate.photo_generation import MODEL, without_camera
from benchmarks.support import photo_features, photo_zoo
from benchmarks.support.common import kept, main, percent, publish
from sorespot.core import randomness
from sorespot.core.passes.allocator import keep_freed_memory
from sorespot.core.search.methods import SEARCHES
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState

PHOTOS, STEPS = 100, 5
GUIDES = {
    "deepsensor": "excitable neurons",
    "deepsensor-last": "those of the last layer alone",
    "coverage": "neuron coverage",
    "swarm": "the plain loss",
    "random": "none: random changes",
}
_AT_ONCE = 5
_JUDGED, _CHANGES_EACH = 400, 4
_RETRAINING_STEPS, _BATCH, _RATE, _SEEDS = 60, 16, 1e-4, (0, 1)


@cache
def _subject(shared, guide="random"):
    """With the camera's changes too, nearly every candidate fails, and a guide has nothing to show."""
    subject = without_camera(shared)
    return without_camera(shared, layer=subject.encoder.default_layer.name) if guide.endswith("-last") else subject


def _from_the_pool(shared, places):
    source, y, _ = photo_features.photos(shared, "pool")
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[places])
    return source.read(rows).x, torch.as_tensor(y[rows])


@cache
def _seeds(shared):
    """Photos that the model gets right, and that do not judge the retraining."""
    x, y = _from_the_pool(shared, slice(-2 * PHOTOS, None))
    right = (_subject(shared).predict(x) == y).nonzero()[:, 0]
    rows = right[np.linspace(0, len(right) - 1, PHOTOS).astype(int)]
    return x[rows], y[rows]


def _state(subject, x, y, rows):
    keys = randomness.keys_of(map(str, rows), 0)
    return SearchState(subject, x[rows], y[rows], keys, Bound("natural"))


def _searched(shared, guide, start):
    state = _state(_subject(shared, guide), *_seeds(shared), np.arange(start, start + _AT_ONCE))
    started = time.process_time()
    SEARCHES[guide.removesuffix("-last")](state, STEPS)
    finds = [[start + seed, find.position.tolist()] for (seed, _), find in state.finds.items()]
    return {"seconds": time.process_time() - started, "finds": finds}


def found(shared, guide):
    """Each failure's photo and position, and the seconds of the search."""
    starts = range(0, PHOTOS, _AT_ONCE)
    parts = [kept(f"photo-swarm-{guide}-{start}", partial(_searched, shared, guide, start)) for start in starts]
    seeds, positions = zip(*(find for part in parts for find in part["finds"]))
    return torch.tensor(seeds), torch.tensor(positions), sum(part["seconds"] for part in parts)


def searches(shared):
    def counts(guide):
        return found(shared, guide)[0].bincount(minlength=PHOTOS).numpy()

    def row(guide):
        gap = counts(guide) - counts("random")
        reach = t.ppf(0.975, PHOTOS - 1) * gap.std(ddof=1) * PHOTOS**0.5
        against = f"{gap.sum():+} ({gap.sum() - reach:+.0f} to {gap.sum() + reach:+.0f})" * (guide != "random")
        seconds = f"{found(shared, guide)[2] / PHOTOS:.1f}"
        return [GUIDES[guide], np.count_nonzero(counts(guide)), counts(guide).sum(), against, seconds]

    if photo_features.available(shared):
        header = ["Guide", "Broken seeds", "Failures", "More than random changes (95% interval)", "CPU seconds a photo"]
        publish("photo-swarms", header, [row(guide) for guide in GUIDES])


def _trunk_of(model, state, seeds, positions):
    parts = zip(seeds.split(16), positions.split(16))
    return torch.cat([model.trunk(state.space.inputs(owner, position)) for owner, position in parts])


@cache
def _fixed(shared):
    """After the stages that are not retrained: training photos, and photos of the pool, plain and changed."""
    model = photo_zoo.network(shared)
    state = _state(_subject(shared), *_from_the_pool(shared, slice(_JUDGED)), np.arange(_JUDGED))
    upward = state.draw(state.generators("judging"), _CHANGES_EACH).flatten(0, 1) < 0.5
    corners = torch.where(upward, state.space.upper, state.space.lower)
    changed = _trunk_of(model, state, state.everyone.repeat_interleave(_CHANGES_EACH), corners)
    train = photo_zoo.training_trunk(shared, model), photo_zoo.part(shared, "train")[1]
    return train, model.trunk(state.seeds), changed, state.y


def _logits(net, features):
    return net.fc(net.layer4(features.float().contiguous(memory_format=torch.channels_last)).mean((2, 3)))


@torch.no_grad()
def _judged(shared, net):
    _, plain, changed, y = _fixed(shared)
    plain, changed = (torch.cat([_logits(net, x).argmax(1) for x in part.split(32)]) for part in (plain, changed))
    right = changed.view(len(y), -1) == y[:, None]
    return [float(marks.float().mean()) for marks in (plain == y, right, right.all(1) & (plain == y))]


def _retrained(shared, guide):
    """Half of each batch is tests. With no guide, it is their unchanged photos."""
    model, state = photo_zoo.network(shared), _state(_subject(shared), *_seeds(shared), np.arange(PHOTOS))
    seeds, positions = (
        found(shared, guide)[:2] if guide else (state.everyone, torch.zeros(PHOTOS, len(state.space.upper)))
    )
    halves, results = [_fixed(shared)[0], (_trunk_of(model, state, seeds, positions), state.y[seeds])], []
    for seed in _SEEDS:
        net, generator = photo_zoo.network(shared).net, torch.Generator().manual_seed(seed)
        weights = [weight.requires_grad_() for weight in (*net.layer4.parameters(), *net.fc.parameters())]
        optimiser = torch.optim.Adam(weights, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_RETRAINING_STEPS)
        for _ in range(_RETRAINING_STEPS):
            drawn = [torch.randint(len(y), (_BATCH // 2,), generator=generator) for _, y in halves]
            x, y = (torch.cat([half[part][rows] for half, rows in zip(halves, drawn)]) for part in (0, 1))
            optimiser.zero_grad()
            F.cross_entropy(_logits(net, x), y).backward()
            optimiser.step()
            schedule.step()
        results.append(_judged(shared, net))
    return np.mean(results, 0).tolist()


def retraining(shared):
    if not photo_features.available(shared):
        return
    rows = {"not retrained": kept(f"photo-retrained-{MODEL}", lambda: _judged(shared, photo_zoo.network(shared).net))}
    for guide, title in ({"": "the same photos, unchanged"} | GUIDES).items():
        rows[title] = kept(f"photo-retrained-{guide}", partial(_retrained, shared, guide))
    header = ["Tests from", "Accuracy", "On changed photos", "Right unchanged and under all four changes"]
    publish("photo-retraining", header, [[title, *map(percent, shares)] for title, shares in rows.items()])


if __name__ == "__main__":
    keep_freed_memory()
    main(searches, retraining)
