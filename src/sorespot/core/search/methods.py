"""The table of search methods."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Literal, get_args

from sorespot.core import notices
from sorespot.core.errors import InputError, suggestion
from sorespot.core.neural.excitable import require_shapley
from sorespot.core.search import natural, relay, steering, swarm
from sorespot.core.search.milder import milder_failures
from sorespot.core.search.spaces import REACHES, Natural
from sorespot.core.search.state import SearchState

SEARCHES: dict[str, Callable[..., None]] = {
    "race": steering.race,
    "duel": steering.duel,
    "relay": relay.relay,
    "climb": natural.mildest_failures,
    "greedy": natural.simplest_failures,
    "deepsensor": partial(swarm.swarm, swarm.excitable_count),
    "coverage": partial(swarm.swarm, swarm.neuron_coverage),
    "swarm": partial(swarm.swarm, swarm.loss),
    "pgd": steering.pgd,
    "random": swarm.random_search,
}
SearchMethod = Literal["auto", "deepsensor", "pgd", "random", "swarm", "coverage"]
METHODS = get_args(SearchMethod)


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f'--method "{method}" is unknown. {suggestion(method, METHODS)}')


def run_search(search: str, state: SearchState, steps: int | None) -> None:
    """A search of the whole space; for natural changes, then one within each part of the ranges."""
    SEARCHES[search](state, *([steps] if steps else []))
    if state.cut_short or not isinstance(state.space, Natural):
        return
    if search not in METHODS:
        milder_failures(state)
        return
    for reach in REACHES[:-1]:  # a method that was asked for by name gets no help from another
        with state.within(reach) as within:
            SEARCHES[search](within, ceil((steps or swarm.STEPS) * reach))


def chosen_search(method: str, sample: SearchState) -> str:
    """The search that `method` means for this model and space, judged on a few seeds."""
    subject = sample.subject
    is_natural = isinstance(sample.space, Natural)
    if method == "deepsensor":
        require_shapley(subject, "--method deepsensor", "Use --method auto.")
    if method == "coverage":
        subject.encoder.require("neurons", "--method coverage", "Use --method auto.")
    if method == "pgd":
        if is_natural:
            raise InputError("--method pgd searches within a radius. Give --eps, or use --method auto with --natural.")
        subject.encoder.require("gradients", "--method pgd", "Use --method auto.")
    if method != "auto":
        return method
    if is_natural:
        return "greedy" if subject.budget.is_large else "climb"
    problem = subject.encoder.lacks.get("gradients") or (
        steering.gradients_mislead(sample) and "its gradients are masked"
    )
    if problem:
        notices.warn(
            f"{subject.name}: gradients cannot steer the search ({problem}), so it uses the swarm. "
            "That finds far fewer failures: a low count says little about robustness."
        )
        notices.skip("gradient search", f"{problem}, so the much weaker swarm searched instead")
        return "swarm"
    if subject.head.rival_count == 1:
        return "duel"
    return "relay" if subject.budget.is_large else "race"
