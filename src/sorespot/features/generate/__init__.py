"""`generate`: new inputs that break the model."""

import time
from dataclasses import asdict, dataclass
from typing import Unpack

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.label_arrays import label_groups
from sorespot.core.data.stored import FittedArray
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.dispatch import command
from sorespot.core.runs.options import Common, Data, Model, TrialList, at_least, number, path_of, positive
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.core.search.methods import check_method
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import Stop
from sorespot.features.generate.campaign import run_campaign
from sorespot.features.generate.causes import find_causes
from sorespot.features.generate.weaknesses import sizes, weaknesses


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Generation(Result):
    """The failing tests, as tests.npz holds them."""

    x: np.ndarray
    y: np.ndarray
    ids: tuple[str, ...]
    seed_ids: tuple[str, ...]
    predicted: tuple[str, ...]


def bound_of(
    medium: Medium, eps: object = None, snr: object = None, natural: bool = False, norm: str = "linf"
) -> Bound:
    if (eps is not None) + (snr is not None) + natural > 1:
        raise InputError("--eps, --snr and --natural are three different searches. Give one of them.")
    if norm not in ("linf", "l2") or (norm == "l2" and eps is None):
        raise InputError(f'--norm is "{norm}". Give linf or l2, together with --eps.')
    if natural:
        return Bound("natural")
    if snr is not None and not medium.has_snr:
        raise InputError("--snr is for audio. For images, give --eps or --natural.")
    if eps is None and medium.has_snr:
        decibels = float(number(30 if snr is None else snr, "--snr"))
        if not 0 <= decibels <= 120:
            raise InputError(f"--snr is {snr}. Give decibels from 0 to 120, such as 30.")
        return Bound("snr", decibels)
    radius = number("8/255" if eps is None else eps, "--eps")
    steps = int(radius * medium.levels + 1e-6)
    if steps < 1:
        raise InputError(f"--eps {eps} is less than one step of the file's grid. Give at least 1/{medium.levels}.")
    if norm == "linf" and radius > 1:
        raise InputError(f"--eps {eps} is more than the inputs' whole range. Did you mean {eps}/{medium.levels}?")
    return Bound("l2", float(radius)) if norm == "l2" else Bound("linf", steps / medium.levels)


def first_rows(source: Source, y: np.ndarray, limit: int | None) -> np.ndarray:
    """Where the rows are sorted by class, the classes take turns."""
    rows = np.arange(len(source))
    if limit is not None and source.is_sorted_by_class:
        turn = np.zeros(len(y), int)
        for label in np.unique(y):
            turn[y == label] = np.arange((y == label).sum())
        rows = turn.argsort(kind="stable")
    return np.sort(rows[:limit])


def _seed_rows(session: Session, source: Source, y: np.ndarray, limit: int | None, sample: int | None) -> np.ndarray:
    y = label_groups(y)
    if sample is not None:
        return session.runner.sample(source, sample, "seeds", y=y)
    limit = limit or session.task.tests.usual_limit(source)
    rows = first_rows(source, y, limit)
    reached, present = len(np.unique(y[rows])), len(np.unique(y))
    if 2 * reached <= min(present, len(rows)):
        notices.skip(
            "classes", f"the first {limit} seeds are of {reached} of the {present} classes; --sample draws from all"
        )
    return rows


@command
def generate(
    model: Model,
    seeds: Data,
    *,
    eps: float | str | None = None,
    snr: float | None = None,
    natural: bool = False,
    norm: str = "linf",
    method: str = "auto",
    limit: int | None = None,
    sample: int | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    ray: str | None = None,
    trials: TrialList | None = None,
    **common: Unpack[Common],
) -> Generation:
    """Search near each seed for inputs that the model gets wrong. Ctrl-C keeps what was found.

    Parameters
    ----------
    seeds : path, array, (x, y), dict or dataset
        Inputs to start from. One without a label is taken at the model's prediction.
    eps : float or str, optional
        Stay within this radius, in input units. For images the default is "8/255".
    snr : float, optional
        For audio: keep this signal-to-noise ratio, in dB. The default is 30.
    natural : bool, default False
        Combine natural changes, within the card's ranges, in place of a radius. On photos they include what a
        camera does, such as glare and motion blur.
    norm : {"linf", "l2"}, default "linf"
        What `eps` measures.
    method : str, default "auto"
        Or "deepsensor", "pgd", "random", "swarm" or "coverage".
    limit : int, optional
        Use the first so many seeds; of a labelled folder, an even spread over the classes. Trials are half
        of each kind.
    sample : int, optional
        Use so many seeds, drawn across the data and its classes.
    steps : int, optional
        Search longer or shorter than the method does by default.
    time_limit : float, optional
        Stop after this many seconds, and keep what was found.

    Returns
    -------
    Generation
        The failing tests `x`, their true classes `y`, and their `ids`, `seed_ids` and `predicted`.

    Examples
    --------
    >>> tests = sorespot.generate("model.toml", "reference.npz", eps=0.2, sample=3)
    >>> len(set(tests.seed_ids))
    3
    """
    check_method(method)
    at_least(1, limit=limit, sample=sample, steps=steps)
    if limit and sample:
        raise InputError("--limit takes the first seeds, and --sample draws them. Give one of the two.")
    positive(time_limit=time_limit)
    with session_for("generate", model, seeds, common) as session:
        subject, source = session.subject, session.data(seeds, "seeds", trials)
        bound, y = bound_of(subject.medium, eps, snr, natural, norm), source.labels(subject.classes)
        session.warn_if_trained_on(source)
        with on_cluster(session.runner, session.recipe, ray) as runner:
            stop = Stop(time.time() + (time_limit or float("inf")))
            suite = run_campaign(
                runner, source, y, _seed_rows(session, source, y, limit, sample), bound, method, steps, stop
            )
        if suite.partial:
            notices.skip("seeds", f"the search was stopped early, after reaching {suite.searched} of {suite.seeds}")
        tests = subject.task.tests(
            suite, source, subject.classes, bound, find_causes(session.runner, source, suite), subject.card.threshold
        )
        summary = {
            "status": "partial" if suite.partial else "complete",
            "interrupted": stop.interrupted,
            "method": method,
            "search": suite.search,
            "bound": asdict(bound),
            "seeds": suite.seeds,
            "searched_seeds": suite.searched,
            "misclassified_seeds": suite.misclassified,
            "unlabelled_seeds": suite.unlabelled,
            "broken_seeds": suite.broken_seeds,
            "failures": len(suite),
            "fault_types": suite.fault_types,
            "median_changes": float(np.median(sizes(suite))) if natural and len(suite) else None,
            "changes": [asdict(weakness) for weakness in weaknesses(suite)],
            "evaluations": suite.evaluations,
            "search_seconds": round(suite.seconds, 4),
            "causes": [
                {
                    "size": len(c.members),
                    "layer": c.layer,
                    "neurons": c.neurons,
                    "undone": c.undone and asdict(c.undone),
                }
                for c in tests.causes
            ],
        }
        summary |= tests.summary()
        options = {"eps": eps, "snr": snr, "natural": natural, "norm": norm, "method": method, "limit": limit}
        return session.finish(
            Generation,
            tests.report(session.next("record a baseline, to catch regressions in later models", "replay", InRun())),
            summary,
            options
            | {"sample": sample, "steps": steps, "time_limit": time_limit, "ray": ray, "trials": path_of(trials)},
            tests.files,
            x=tests.x.view(FittedArray),
            y=suite.tests["y"],
            ids=tuple(tests.ids),
            seed_ids=tuple(tests.seed_ids),
            predicted=tuple(map(subject.classes.name, suite.predicted)),
        )
