"""The table of search methods."""

from collections.abc import Callable
from functools import partial

from sorespot import notices
from sorespot.errors import InputError, suggestion
from sorespot.generation import natural, steering, swarm
from sorespot.generation.hunt import Hunt
from sorespot.generation.spaces import Natural
from sorespot.neural.excitable import require_shapley

SEARCHES: dict[str, Callable[..., None]] = {
    "race": steering.race,
    "climb": natural.mildest_failures,
    "deepsensor": partial(swarm.swarm, swarm.excitable_count),
    "coverage": partial(swarm.swarm, swarm.neuron_coverage),
    "swarm": partial(swarm.swarm, swarm.loss),
    "pgd": steering.pgd,
    "random": swarm.random_search,
}
METHODS = ("auto", "deepsensor", "pgd", "random", "swarm", "coverage")


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f'--method "{method}" is unknown. {suggestion(method, METHODS)}')


def chosen_search(method: str, sample: Hunt) -> str:
    """The search that `method` means for this model and space, judged on a few seeds."""
    subject, is_natural = sample.subject, isinstance(sample.space, Natural)
    if method == "deepsensor":
        require_shapley(subject, "--method deepsensor", "Use --method auto.")
    if method == "coverage":
        subject.require("neurons", "--method coverage", "Use --method auto.")
    if method == "pgd":
        if is_natural:
            raise InputError("--method pgd searches within a radius. Give --eps, or use --method auto with --natural.")
        subject.require("gradients", "--method pgd", "Use --method auto.")
    if method != "auto":
        return method
    if is_natural:
        return "climb"
    problem = subject.lacks.get("gradients") or (steering.gradients_mislead(sample) and "its gradients are masked")
    if problem:
        notices.warn(
            f"{subject.name}: gradients cannot steer the search ({problem}), so it uses the swarm. "
            "That finds far fewer failures: a low count says little about robustness."
        )
        notices.skip("gradient search", f"{problem}, so the much weaker swarm searched instead")
    return "swarm" if problem else "race"
