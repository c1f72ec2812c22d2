"""Training the mutant probe: on the reference first, then on the pool rows that it is most confident of."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.examples import Examples
from sorespot.core.data.labelled import Labelled
from sorespot.core.medium.mutations import augment, mutate
from sorespot.core.model.head import Head
from sorespot.core.model.pooled_neurons import feature_layers, pooled_neurons
from sorespot.core.neural.neighbours import nearest, neighbour_mean
from sorespot.core.passes import Outputs, Runner
from sorespot.features.select.probe import BATCH_SIZE, MlpProbe
from sorespot.features.select.ranking import RankingRequest
from sorespot.features.select.signals import has_telling_outputs

MILD = 0.4  # the strength of a mild mutant
NEIGHBOURS = 10
NEIGHBOUR_WEIGHT = 0.4  # their part in a smoothed belief
SELF_TRAINING_SHARES = (0.85, 0.92)  # of each class, its most confident rows, in each stage after the first

_EFFORT_SECONDS = 32  # for making mutants; more improves the probe little
_MOST_PASSES = 110_000
_MOST_VALUES = 150_000_000  # of neurons held in memory
_LARGEST_HALF = 6e4  # just within the range of float16

_MILD_VIEWS = 2  # mutants of each input that its guessed label is averaged over
_FEWEST_REFERENCE_VIEWS = 5
_FEWEST_POOL_VIEWS = 6
_MOST_VIEWS = 24  # beyond this, new rows teach more
_FEWEST_PER_CLASS = 4
_ENOUGH_PER_CLASS = 50  # reference rows, from which the first stage needs no guessed labels

_FIRST_SHARE = 0.8  # of each class, the most confident rows that the first stage learns from
_FIRST_GUESS_WEIGHT = 0.1  # keeps later stages' guessed labels near the model's own
_EPOCHS = 4
_FEWEST_STEPS = 40
_MOST_FIRST_STEPS = 400
_MOST_LATER_STEPS = 450


class _Plan(NamedTuple):
    rows: int
    views: int
    """Of each row."""


def smoothed(q: Tensor, hidden: Tensor) -> Tensor:
    """Each row's probabilities, moved towards those of its nearest rows by `hidden`."""
    _, positions = nearest(F.normalize(hidden, dim=1).cpu().numpy(), NEIGHBOURS)
    of_neighbours = torch.from_numpy(neighbour_mean(q.cpu().numpy(), positions)).to(q)
    return q.lerp(of_neighbours, NEIGHBOUR_WEIGHT)


def _view(seen: Outputs, number: int, mild: int) -> Tensor:
    """The neurons in one view: 0 is the input itself, the next `mild` are mild mutants, and the rest are rough ones."""
    subject = seen.subject
    if number == 0:
        neurons = seen.values
    elif number <= mild:
        mutants = mutate(subject.medium, seen.x, seen.keys, f"mild {number}", strength=MILD)
        _, neurons = pooled_neurons(subject, mutants)
    else:
        mutants = augment(subject.medium, seen.x, seen.keys, f"rough {number}")
        _, neurons = pooled_neurons(subject, mutants)
    return neurons.clamp(-_LARGEST_HALF, _LARGEST_HALF).nan_to_num().half()  # half precision saves memory


def _views(runner: Runner, source: Source, rows: np.ndarray, count: int, mild: int) -> tuple[np.ndarray, Tensor]:
    """The usable rows, and their neurons as (rows, views, features)."""
    seen = runner.read(source, rows, "neurons")
    views = seen.values.new_empty(len(seen.rows), count, seen.values.shape[1], dtype=torch.half)
    size = runner.subject.encoder.read_size
    for part, batch in zip(notices.track(views.split(size), "mutating"), seen.batches(size)):
        part[:] = torch.stack([_view(batch, number, mild) for number in range(count)], 1)
    return seen.rows, views


def _examples(views: Tensor, y: Tensor) -> Examples:
    return Examples(views.flatten(0, 1), y.repeat_interleave(views.shape[1]))


def _most_confident(views: Tensor, q: Tensor, share: float) -> Examples:
    """The most confident `share` of the rows, labelled by `q`. It is taken class by class, so a hard one stays in."""
    confidence, y = q.max(1)
    kept = []
    for label in y.unique():
        members = (y == label).nonzero()[:, 0]
        size = max(1, int(share * len(members)))
        kept.append(members[confidence[members].topk(size).indices])
    rows = torch.cat(kept)
    return _examples(views[rows], y[rows])


def _steps(examples: Examples, most: int) -> int:
    return int(np.clip(len(examples.y) * _EPOCHS // BATCH_SIZE, _FEWEST_STEPS, most))


def _plan(available: int, passes: int, fewest_views: int) -> _Plan:
    """Spend the passes on rows first, and then on views, since new rows teach more."""
    rows = min(available, max(1, passes // fewest_views))
    return _Plan(rows, int(np.clip(passes // rows, fewest_views, _MOST_VIEWS)))


def _plans(request: RankingRequest) -> tuple[_Plan, _Plan]:
    """What to take of the reference, which gets up to two fifths of the passes, and of the pool."""
    subject = request.runner.subject
    width = pooled_neurons(subject, subject.medium.probes(1))[1].shape[1]
    # A pool that takes hours anyway can afford a longer fit.
    affordable = max(subject.budget.passes(_EFFORT_SECONDS), len(request.pool) // 4)
    passes = min(affordable, _MOST_PASSES, _MOST_VALUES // width)
    of_reference = _Plan(0, 0)
    if request.reference:
        of_reference = _plan(len(request.reference.rows), passes * 2 // 5, _FEWEST_REFERENCE_VIEWS)
    left = passes - of_reference.rows * of_reference.views
    return of_reference, _plan(len(request.pool), left, _FEWEST_POOL_VIEWS)


def _skip(reason: str, wastes_reference: bool) -> None:
    unused = ", and the reference was not used" if wastes_reference else ""
    notices.skip("second opinion", f"{reason}. So the ranking is by the model's own doubt{unused}")


def _reference_examples(runner: Runner, reference: Labelled, plan: _Plan) -> Examples:
    rows = runner.sample(reference.source, plan.rows, "fit", reference.rows, reference.y)
    rows, views = _views(runner, reference.source, rows, plan.views, mild=0)
    return _examples(views, torch.from_numpy(reference.y[rows]).to(runner.subject.device))


def _belief(probe: MlpProbe, head: Head, mild_views: Tensor) -> Tensor:
    """The probe's probabilities, averaged over each row's mild views and over its neighbours."""
    q, hidden = zip(*(probe.belief(head, view.float()) for view in mild_views.unbind(1)))
    return smoothed(torch.stack(q).mean(0), hidden[0])


def _self_trained(runner: Runner, views: Tensor, labelled: Examples | None, are_enough: bool) -> MlpProbe:
    """A probe that is trained in stages, on the `labelled` examples and on its own guesses for the pool's `views`."""
    head = runner.subject.head
    classes = len(runner.subject.classes.names)
    mild_views = views[:, : 1 + _MILD_VIEWS]
    model_q = head.probabilities(mild_views[..., -classes:].float()).mean(1)  # the logits are the last features
    probe = MlpProbe.untaught(views.flatten(0, 1), classes, runner.seed)
    first_guess = smoothed(model_q, probe.hidden(views[:, 0].float()))

    def with_guesses(q: Tensor, share: float) -> Examples:
        guessed = _most_confident(views, q, share)
        return guessed + labelled if labelled else guessed

    examples = labelled if labelled and are_enough else with_guesses(first_guess, _FIRST_SHARE)
    probe = probe.taught(head, examples, _steps(examples, _MOST_FIRST_STEPS), runner.seed)
    for stage, share in enumerate(SELF_TRAINING_SHARES, 1):
        del examples  # two stages' examples would double the memory
        guess = _belief(probe, head, mild_views).lerp(first_guess, _FIRST_GUESS_WEIGHT)
        examples = with_guesses(guess, share)
        probe = probe.taught(head, examples, _steps(examples, _MOST_LATER_STEPS), runner.seed + stage)
    return probe


def fit(request: RankingRequest) -> MlpProbe | None:
    """Train the probe on mutants of the reference and of the pool. None where there is too little to learn from."""
    runner = request.runner
    subject = runner.subject
    reference = request.reference
    if not feature_layers(subject) and not has_telling_outputs(subject.head):
        reason = "the model's neurons cannot be read, and its outputs are too few to stand in"
        _skip(reason, wastes_reference=bool(reference) and not request.encoders)
        return None

    classes = len(subject.classes.names)
    of_reference, of_pool = _plans(request)
    taken = of_reference.rows + of_pool.rows
    if taken < _FEWEST_PER_CLASS * classes:
        reason = f"it needs {_FEWEST_PER_CLASS} inputs for each of the {classes} classes, and could take {taken:,}"
        _skip(reason, wastes_reference=bool(reference))
        return None
    subject.budget.cut("learning from the reference", len(reference.rows) if reference else 0, of_reference.rows)

    pool_rows = runner.sample(request.pool, of_pool.rows, "fit")
    _, views = _views(runner, request.pool, pool_rows, of_pool.views, _MILD_VIEWS)
    if not reference:
        return _self_trained(runner, views, None, are_enough=False)
    labelled = _reference_examples(runner, reference, of_reference)
    of_rarest_class = int(torch.bincount(labelled.y, minlength=classes).min())
    return _self_trained(runner, views, labelled, are_enough=of_rarest_class >= _ENOUGH_PER_CLASS * of_reference.views)
