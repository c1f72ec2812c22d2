"""Teaching the second opinion: from the reference first, then from the pool rows that it is surest of."""

from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sorespot import notices
from sorespot.data import Batch, Source
from sorespot.media.mutations import mutate, roughen
from sorespot.model import Subject
from sorespot.passes import Runner
from sorespot.passes.answering import attempted
from sorespot.selection.features import features
from sorespot.selection.neighbours import nearest, neighbour_mean
from sorespot.selection.opinion import Lessons, Opinion
from sorespot.selection.task import Task

MILD = 0.4
NEIGHBOURS, NEIGHBOUR_WEIGHT = 10, 0.4

_EFFORT_SECONDS, _MOST_PASSES, _MOST_VALUES = 32, 110_000, 150_000_000
_MILD_VIEWS, _MOST_ROUGH_VIEWS = 2, 24
_FEWEST_PER_CLASS = 4
_FIRST_SHARE, SELF_TRAINING_SHARES = 0.8, (0.85, 0.92)


def smoothed(q: Tensor, hidden: Tensor) -> Tensor:
    _, positions = nearest(F.normalize(hidden, dim=1).cpu().numpy(), NEIGHBOURS)
    return q.lerp(torch.from_numpy(neighbour_mean(q.cpu().numpy(), positions)).to(q), NEIGHBOUR_WEIGHT)


def _view(subject: Subject, x: Tensor, keys: np.ndarray, number: int, mild: int) -> Tensor:
    """View 0 is the input itself; then come `mild` mild mutants, and then rough ones."""
    if number > mild:
        x = roughen(subject.medium, x, keys, f"rough {number}")
    elif number:
        x = mutate(subject.medium, x, keys, f"mild {number}", strength=MILD)
    return features(subject, x)[1]


def _views(runner: Runner, source: Source, rows: np.ndarray, count: int, mild: int) -> tuple[np.ndarray, Tensor]:
    """The readable rows, and their (rows, views, features)."""
    subject, read, parts = runner.subject, [], []
    size = subject.read_size

    def work(batch: Batch) -> dict[str, Tensor]:
        x, keys = batch.x.to(subject.device), runner.keys(source, batch.rows)
        plain = _view(subject, x, keys, 0, mild)
        views = chain([plain], (_view(subject, x, keys, number, mild) for number in range(1, count)))
        return {"plain": plain, "views": torch.stack([v.clamp(-6e4, 6e4).nan_to_num().half() for v in views], 1)}

    for batch in notices.track(source.batches(rows, size), "mutating", -(-len(rows) // size)):
        batch, seen = attempted(subject, source, batch, work)
        if seen:
            read.append(batch.rows)
            parts.append(seen["views"])
    if not parts:
        raise source.nothing_readable()
    return np.concatenate(read), torch.cat(parts)


def _lessons(views: Tensor, y: Tensor) -> Lessons:
    return Lessons(views.flatten(0, 1), y.repeat_interleave(views.shape[1]))


def _surest(views: Tensor, q: Tensor, share: float) -> Lessons:
    """The surest `share` of each class, so that a hard class is not crowded out."""
    sureness, y = q.max(1)
    classes = [(y == label).nonzero()[:, 0] for label in y.unique()]
    kept = torch.cat([rows[sureness[rows].topk(max(1, int(share * len(rows)))).indices] for rows in classes])
    return _lessons(views[kept], y[kept])


def _steps(lessons: Lessons, most: int) -> int:
    return int(np.clip(len(lessons.y) * 4 // 256, 40, most))


def _plan(available: int, passes: int, fewest_views: int) -> tuple[int, int]:
    """How many rows, and how many views of each. New rows teach more than new views."""
    rows = min(available, max(1, passes // fewest_views))
    return rows, int(np.clip(passes // rows, fewest_views, _MOST_ROUGH_VIEWS))


def fit(task: Task) -> Opinion | None:
    """None where there are too few inputs for each class to learn from."""
    runner, subject, reference, seed = task.runner, task.runner.subject, task.reference, task.runner.seed
    classes, width = len(subject.classes.names), features(subject, subject.medium.probes(1))[1].shape[1]
    # A pool that takes hours anyway can afford a longer fit.
    passes = min(max(subject.passes_in(_EFFORT_SECONDS), len(task.pool) // 4), _MOST_PASSES, _MOST_VALUES // width)
    known_rows, known_views = _plan(len(reference.rows), passes * 2 // 5, 5) if reference else (0, 0)
    pool_rows, pool_views = _plan(len(task.pool), passes - known_rows * known_views, 6)
    if known_rows + pool_rows < _FEWEST_PER_CLASS * classes:
        notices.skip(
            "second opinion",
            f"it needs {_FEWEST_PER_CLASS} inputs for each of the {classes} classes, and could take "
            f"{known_rows + pool_rows:,}. So the ranking is by the model's own doubt"
            + (", and the reference was not used" if reference else ""),
        )
        return None
    if reference and known_rows < len(reference.rows):
        notices.skip(
            "reference", f"to save time, {known_rows:,} of its {len(reference.rows):,} inputs were learnt from"
        )

    _, views = _views(runner, task.pool, runner.sample(task.pool, pool_rows, "fit"), pool_views, _MILD_VIEWS)
    mild = views[:, : 1 + _MILD_VIEWS]
    model_q = mild[..., -classes:].float().softmax(2).mean(1)

    def belief(opinion: Opinion) -> Tensor:
        q, hidden = zip(*(opinion.belief(view.float()) for view in mild.unbind(1)))
        return smoothed(torch.stack(q).mean(0), hidden[0])

    opinion = Opinion.untaught(views.flatten(0, 1), classes, seed)
    first_q = smoothed(model_q, opinion.hidden(views[:, 0].float()))
    taught = None
    if reference:
        rows = runner.sample(reference.source, known_rows, "fit", reference.rows, reference.y)
        rows, known = _views(runner, reference.source, rows, known_views, 0)
        taught = _lessons(known, torch.from_numpy(reference.y[rows]).to(subject.device))
    # A reference that is small, or lacks a class, needs the pool's help from the start.
    if taught and torch.bincount(taught.y, minlength=classes).min() >= 50 * known_views:
        lessons = taught
    else:
        lessons = _surest(views, first_q, _FIRST_SHARE)
        lessons = lessons + taught if taught else lessons
    opinion = opinion.taught(lessons, _steps(lessons, 400), seed)
    for stage, share in enumerate(SELF_TRAINING_SHARES, 1):
        del lessons
        lessons = _surest(views, belief(opinion).lerp(first_q, 0.1), share)
        lessons = lessons + taught if taught else lessons
        opinion = opinion.taught(lessons, _steps(lessons, 450), seed + stage)
    return opinion
