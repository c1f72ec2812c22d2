"""The table of selection methods."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from sorespot.core.errors import InputError, suggestion
from sorespot.features.select import nss, ranker, surprise, uncertainty
from sorespot.features.select.ranking import Ranking, RankingRequest

Method = Literal["auto", "nss", "gini", "margin", "entropy", "nns", "datis", "dsa", "mdsa", "random"]
METHODS: dict[Method, Callable[[RankingRequest], Ranking]] = {
    "auto": ranker.auto,
    "nss": nss.nss,
    "gini": partial(uncertainty.by_probabilities, uncertainty.gini),
    "margin": partial(uncertainty.by_probabilities, uncertainty.margin),
    "entropy": partial(uncertainty.by_probabilities, uncertainty.entropy),
    "nns": uncertainty.nns,
    "datis": partial(surprise.by_surprise, surprise.Datis),
    "dsa": partial(surprise.by_surprise, surprise.Dsa),
    "mdsa": partial(surprise.by_surprise, surprise.Mdsa),
    "random": uncertainty.at_random,
}
NEED_REFERENCE = ("datis", "dsa", "mdsa")


def method_named(name: str) -> Callable[[RankingRequest], Ranking]:
    if name not in METHODS:
        raise InputError(f'the method "{name}" is unknown. {suggestion(name, METHODS)}')
    return METHODS[name]
