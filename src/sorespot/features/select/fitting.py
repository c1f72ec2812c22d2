"""Teaching the second opinion: from the reference first, then from the pool rows that it is surest of."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.examples import Examples
from sorespot.core.medium.mutations import augment, mutate
from sorespot.core.model.pooled_neurons import feature_layers, pooled_neurons
from sorespot.core.neural.neighbours import nearest, neighbour_mean
from sorespot.core.passes import Outputs, Runner
from sorespot.features.select.probe import MlpProbe
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.signals import has_telling_outputs

MILD = 0.4
NEIGHBOURS = 10
NEIGHBOUR_WEIGHT = 0.4  # their part in a smoothed belief

_EFFORT_SECONDS = 32  # for making mutants; more improves the probe little
_MOST_PASSES = 110_000
_MOST_VALUES = 150_000_000  # of neurons held in memory
_MILD_VIEWS = 2  # mutants of each input that its guessed label is averaged over
_MOST_VIEWS = 24  # beyond this, new rows teach more
_FEWEST_PER_CLASS = 4
_FIRST_SHARE = 0.8  # the surest of each class that the probe first learns from
SELF_TRAINING_SHARES = (0.85, 0.92)  # and then in each further stage


def smoothed(q: Tensor, hidden: Tensor) -> Tensor:
    _, positions = nearest(F.normalize(hidden, dim=1).cpu().numpy(), NEIGHBOURS)
    return q.lerp(torch.from_numpy(neighbour_mean(q.cpu().numpy(), positions)).to(q), NEIGHBOUR_WEIGHT)


def _view(seen: Outputs, number: int, mild: int) -> Tensor:
    """View 0 is the input itself; then come `mild` mild mutants, and then rough ones. Half precision saves memory."""
    subject = seen.subject
    neurons = seen.values
    if number > mild:
        neurons = pooled_neurons(subject, augment(subject.medium, seen.x, seen.keys, f"rough {number}"))[1]
    elif number:
        neurons = pooled_neurons(subject, mutate(subject.medium, seen.x, seen.keys, f"mild {number}", strength=MILD))[1]
    return neurons.clamp(-6e4, 6e4).nan_to_num().half()


def _views(runner: Runner, source: Source, rows: np.ndarray, count: int, mild: int) -> tuple[np.ndarray, Tensor]:
    """The usable rows, and their (rows, views, features)."""
    seen = runner.read(source, rows, "neurons")
    views = seen.values.new_empty(len(seen.rows), count, seen.values.shape[1], dtype=torch.half)
    size = runner.subject.encoder.read_size
    for part, batch in zip(notices.track(views.split(size), "mutating"), seen.batches(size)):
        part[:] = torch.stack([_view(batch, number, mild) for number in range(count)], 1)
    return seen.rows, views


def _examples(views: Tensor, y: Tensor) -> Examples:
    return Examples(views.flatten(0, 1), y.repeat_interleave(views.shape[1]))


def _surest(views: Tensor, q: Tensor, share: float) -> Examples:
    """The surest `share` of each class, so that a hard class is not crowded out."""
    sureness, y = q.max(1)
    classes = [(y == label).nonzero()[:, 0] for label in y.unique()]
    kept = torch.cat([rows[sureness[rows].topk(max(1, int(share * len(rows)))).indices] for rows in classes])
    return _examples(views[kept], y[kept])


def _steps(examples: Examples, most: int) -> int:
    return int(np.clip(len(examples.y) * 4 // 256, 40, most))


def _plan(available: int, passes: int, fewest_views: int) -> tuple[int, int]:
    """How many rows, and how many views of each. New rows teach more than new views."""
    rows = min(available, max(1, passes // fewest_views))
    return rows, int(np.clip(passes // rows, fewest_views, _MOST_VIEWS))


def fit(request: RankingRequest) -> MlpProbe | None:
    """None where there is too little to learn from."""
    runner = request.runner
    subject = request.runner.subject
    reference = request.reference
    seed = request.runner.seed
    if not feature_layers(subject) and not has_telling_outputs(subject.head):
        notices.skip(
            "second opinion",
            "the model's neurons cannot be read, and its outputs are too few to stand in. So the ranking is by its own "
            "doubt" + (", and the reference was not used" if reference and not request.encoders else ""),
        )
        return None
    classes = len(subject.classes.names)
    width = pooled_neurons(subject, subject.medium.probes(1))[1].shape[1]
    # A pool that takes hours anyway can afford a longer fit.
    passes = min(
        max(subject.budget.passes(_EFFORT_SECONDS), len(request.pool) // 4), _MOST_PASSES, _MOST_VALUES // width
    )
    known_rows, known_views = _plan(len(reference.rows), passes * 2 // 5, 5) if reference else (0, 0)
    pool_rows, pool_views = _plan(len(request.pool), passes - known_rows * known_views, 6)
    if known_rows + pool_rows < _FEWEST_PER_CLASS * classes:
        notices.skip(
            "second opinion",
            f"it needs {_FEWEST_PER_CLASS} inputs for each of the {classes} classes, and could take "
            f"{known_rows + pool_rows:,}. So the ranking is by the model's own doubt"
            + (", and the reference was not used" if reference else ""),
        )
        return None
    subject.budget.cut("learning from the reference", len(reference.rows) if reference else 0, known_rows)

    _, views = _views(runner, request.pool, runner.sample(request.pool, pool_rows, "fit"), pool_views, _MILD_VIEWS)
    mild = views[:, : 1 + _MILD_VIEWS]
    model_q = subject.head.probabilities(mild[..., -classes:].float()).mean(1)

    def belief(probe: MlpProbe) -> Tensor:
        q, hidden = zip(*(probe.belief(subject.head, view.float()) for view in mild.unbind(1)))
        return smoothed(torch.stack(q).mean(0), hidden[0])

    probe = MlpProbe.untaught(views.flatten(0, 1), classes, seed)
    first_q = smoothed(model_q, probe.hidden(views[:, 0].float()))
    taught = None
    if reference:
        rows = runner.sample(reference.source, known_rows, "fit", reference.rows, reference.y)
        rows, known = _views(runner, reference.source, rows, known_views, 0)
        taught = _examples(known, torch.from_numpy(reference.y[rows]).to(subject.device))
    # A reference that is small, or lacks a class, needs the pool's help from the start.
    if taught and torch.bincount(taught.y, minlength=classes).min() >= 50 * known_views:
        examples = taught
    else:
        examples = _surest(views, first_q, _FIRST_SHARE)
        examples = examples + taught if taught else examples
    probe = probe.taught(subject.head, examples, _steps(examples, 400), seed)
    for stage, share in enumerate(SELF_TRAINING_SHARES, 1):
        del examples
        examples = _surest(views, belief(probe).lerp(first_q, 0.1), share)
        examples = examples + taught if taught else examples
        probe = probe.taught(subject.head, examples, _steps(examples, 450), seed + stage)
    return probe
