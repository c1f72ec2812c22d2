"""`generate`: new inputs that break the model."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Unpack, get_args

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.sampling import ranks_within
from sorespot.core.errors import InputError
from sorespot.core.medium import Medium
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.runs.options import (
    Common,
    Data,
    Encoders,
    Model,
    TrialList,
    at_least,
    cluster_column,
    encoder_option,
    number,
    path_of,
    positive,
)
from sorespot.core.runs.report import InRun
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import Session, session_for
from sorespot.core.search.methods import SearchMethod, check_method
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import Stop
from sorespot.core.stats.rates import Rate
from sorespot.features.generate.searching import Searched, SearchRequest

Norm = Literal["linf", "l2"]

__all__ = ["Generation", "Searched", "generate"]

_DEFAULT_EPS = "8/255"
_DEFAULT_SNR = 30  # dB
_MOST_SNR = 120


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Generation(Result):
    """The failing tests, as tests.npz holds them.

    A detector's photos differ in size, so its `x` holds an array for each. Its `y` is the class of the object that is
    most clearly lost, and its `predicted` is empty text.
    """

    x: np.ndarray
    y: np.ndarray
    ids: tuple[str, ...]
    seed_ids: tuple[str, ...]
    predicted: tuple[str, ...]
    strengths: np.ndarray
    """For each test: the largest share of its range that any of its natural changes takes. NaN within a radius."""
    broken_within: Mapping[float, Rate]
    """The share of seeds that break within 0.25, 0.5 and 1 of the natural ranges, each with its 95% interval."""
    unrecognised: tuple[str, ...]
    """The ids of the tests that an encoder no longer recognises, though it recognised their seeds."""


def bound_of(
    medium: Medium, eps: object = None, snr: object = None, natural: bool = False, norm: Norm = "linf"
) -> Bound:
    """The bound that the options ask for, or the medium's default."""
    if sum([eps is not None, snr is not None, natural]) > 1:
        raise InputError("--eps, --snr and --natural are three different searches. Give one of them.")
    if norm not in get_args(Norm) or (norm == "l2" and eps is None):
        raise InputError(f'--norm is "{norm}". Give linf or l2, together with --eps.')
    if natural:
        return Bound("natural")
    if snr is not None and not medium.has_snr:
        raise InputError("--snr is for audio. For images, give --eps or --natural.")
    if eps is None and medium.has_snr:
        return _snr_bound(_DEFAULT_SNR if snr is None else snr)
    return _radius_bound(medium, eps, norm)


def _snr_bound(snr: object) -> Bound:
    decibels = float(number(snr, "--snr"))
    if not 0 <= decibels <= _MOST_SNR:
        raise InputError(f"--snr is {snr}. Give decibels from 0 to {_MOST_SNR}, such as {_DEFAULT_SNR}.")
    return Bound("snr", decibels)


def _radius_bound(medium: Medium, eps: object, norm: Norm) -> Bound:
    """The bound of `eps`. In linf it is rounded down to whole steps of the grid that files can hold."""
    radius = number(_DEFAULT_EPS if eps is None else eps, "--eps")
    steps = int(radius * medium.levels + 1e-6)
    if steps < 1:
        raise InputError(f"--eps {eps} is less than one step of the file's grid. Give at least 1/{medium.levels}.")
    if norm == "linf" and radius > 1:
        raise InputError(f"--eps {eps} is more than the inputs' whole range. Did you mean {eps}/{medium.levels}?")
    return Bound("l2", float(radius)) if norm == "l2" else Bound("linf", steps / medium.levels)


def first_rows(source: Source, y: np.ndarray, limit: int | None) -> np.ndarray:
    """The first `limit` rows. Where the rows are sorted by class, the classes take turns."""
    rows = np.arange(len(source))
    if limit is not None and source.is_sorted_by_class:
        rows = ranks_within(y).argsort(kind="stable")
    return np.sort(rows[:limit])


def _seed_rows(session: Session, source: Source, limit: int | None, sample: int | None) -> np.ndarray:
    """The rows to search from: the first `limit`, a `sample`, or what the task usually takes."""
    kind = session.task.part(Searched)
    y = kind.strata(session.model, source)
    if not (limit or sample):
        limit, sample = kind.usual_seeds(session.model, source)
        if sample and sample < len(source):
            notices.skip("other seeds", f"it drew {sample:,} of {len(source):,}; --sample sets the number")
    if sample is not None:
        return session.passes.sample(source, sample, "seeds", y=y)
    rows = first_rows(source, y, limit)
    reached = len(np.unique(y[rows]))
    present = len(np.unique(y))
    if 2 * reached <= min(present, len(rows)):
        notices.skip(
            "classes", f"the first {limit} seeds are of {reached} of the {present} classes; --sample draws from all"
        )
    return rows


def _check_options(
    method: SearchMethod, limit: int | None, sample: int | None, steps: int | None, time_limit: float | None
) -> None:
    check_method(method)
    at_least(1, limit=limit, sample=sample, steps=steps)
    if limit and sample:
        raise InputError("--limit takes the first seeds, and --sample draws them. Give one of the two.")
    positive(time_limit=time_limit)


def _finish(session: Session, request: SearchRequest, found: Searched, options: dict[str, Any]) -> Generation:
    if found.stopped_after:
        reached, seeds = found.stopped_after
        notices.skip("seeds", f"the search was stopped early, after reaching {reached} of {seeds}")
    summary = {
        "status": "partial" if found.stopped_after else "complete",
        "interrupted": request.stop.interrupted,
        "method": request.method,
        "bound": asdict(request.bound),
        **found.summary(),
        "broken_within": found.mildness.summary() if found.mildness else [],
        "second_opinion": found.recognition.summary(),
    }
    next_step = session.next("record a baseline, to catch regressions in later models", "replay", InRun())
    return session.finish(
        Generation,
        found.report(next_step),
        summary,
        options,
        found.files,
        x=found.x,
        y=found.y,
        ids=tuple(found.ids),
        seed_ids=tuple(found.seed_ids),
        predicted=tuple(found.predicted),
        strengths=found.strengths,
        broken_within=found.mildness.shares if found.mildness else {},
        unrecognised=tuple(found.unrecognised),
    )


def generate(
    model: Model,
    seeds: Data,
    *,
    eps: float | str | None = None,
    snr: float | None = None,
    natural: bool = False,
    norm: Norm = "linf",
    method: SearchMethod = "auto",
    limit: int | None = None,
    sample: int | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    ray: str | None = None,
    trials: TrialList | None = None,
    encoder: Encoders | None = None,
    cluster: str | None = None,
    **common: Unpack[Common],
) -> Generation:
    """Search near each seed for inputs that the model gets wrong. Ctrl-C keeps what was found.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A model card, a spec such as "net.py:Net" or "hf:ORG/NAME", or a module.
    seeds : path, array, (x, y), dict or dataset
        Inputs to start from. One without a label is taken at the model's prediction.
    eps : float or str, optional
        Stay within this radius, in input units. For images the default is "8/255".
    snr : float, optional
        For audio: keep this signal-to-noise ratio, in dB. The default is 30.
    natural : bool, default False
        Combine natural changes, within the card's ranges, in place of a radius. On photos they include what a
        camera does, such as glare and motion blur. A quarter and a half of the ranges are searched too.
    norm : {"linf", "l2"}, default "linf"
        What `eps` measures.
    method : {"auto", "deepsensor", "pgd", "random", "swarm", "coverage"}, default "auto"
        How to search. "auto" chooses by the model and the bound.
    limit : int, optional
        Use the first so many seeds; of a labelled folder, an even spread over the classes. Trials are half
        of each kind.
    sample : int, optional
        Use so many seeds, drawn across the data and its classes.
    steps : int, optional
        Search longer or shorter than the method does by default.
    time_limit : float, optional
        Stop after this many seconds, and keep what was found.
    ray : str, optional
        Run the search on Ray: "local", or the address of a cluster.
    trials : path or list of (answer, a, b), optional
        For a verification model: a VoxCeleb or Kaldi list of trials. By default they are drawn.
    encoder : str, path, torch.nn.Module or a list of these, optional
        Pretrained encoders, or "auto" for the recommended ones, which are downloaded. A test is marked where one
        recognises its seed, and no longer recognises the test.
    cluster : str, optional
        For `natural`: a column of the seeds' table, such as a scene. Seeds with one value count as one draw. By
        default, repeated shots are found.
    **common
        The options that all functions share. The most used are `out` (the folder to save the run in), `seed`, `device`,
        `quiet`, and card keys such as `weights`, `classes`, `size`, `mean` and `std`. For the full list, see
        `sorespot.core.runs.options.Common` or docs/reference/python.md.

    Returns
    -------
    Generation
        The failing tests `x`, their true classes `y`, and their `ids`, `seed_ids` and `predicted`. Natural
        changes also give `strengths` and `broken_within`, and an encoder `unrecognised`.

    Examples
    --------
    >>> tests = sorespot.generate("model.toml", "reference.npz", eps=0.2, sample=3)
    >>> len(set(tests.seed_ids))
    3
    """
    _check_options(method, limit, sample, steps, time_limit)
    with session_for("generate", model, seeds, common, encoder) as session:
        session.task.require_options(eps=eps, snr=snr, method=None if method == "auto" else method)
        session.model.require_running("`generate`")
        source = session.data(seeds, "seeds", trials)
        natural = natural or "--eps" in session.task.cannot
        bound = bound_of(source.medium, eps, snr, natural, norm)
        session.warn_if_trained_on(source)
        cluster = cluster_column(source, cluster)
        rows = _seed_rows(session, source, limit, sample)
        with on_cluster(session.passes, session.recipe, ray) as runner:
            stop = Stop(time.time() + (time_limit or float("inf")))
            request = SearchRequest(runner, source, rows, bound, method, steps, stop, cluster, session.encoders_for)
            found = session.task.part(Searched).of(request)
        options = {
            "eps": eps,
            "snr": snr,
            "natural": natural,
            "norm": norm,
            "method": method,
            "limit": limit,
            "sample": sample,
            "steps": steps,
            "time_limit": time_limit,
            "ray": ray,
            "trials": path_of(trials),
            "encoder": encoder_option(encoder),
            "cluster": cluster,
        }
        return _finish(session, request, found, options)
