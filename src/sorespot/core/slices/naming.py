"""A phrase for what a group's members share. Some of them suggest it, and the others must confirm it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from sorespot.core.slices.phrases import Embed, Phrases, spread_of
from sorespot.core.stats.clusters import Clusters

ANY_STRATUM = -1
"""For a member whose class is not known. It is held against any other input."""
MOST_PAIRS = 40
FEWEST_PAIRS = 12  # with fewer, no half can pass the sign test
_CHANCE = 0.025  # that one half confirms a phrase which has nothing to do with the group
_LEAST_WON = 0.75  # the share of the pairs in which the member must fit the phrase better


def _pairs(
    inside: np.ndarray, strata: np.ndarray, clusters: Clusters, generator: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """A member and another input of its stratum, at random. A cluster gives at most one of each."""
    order = generator.permutation(len(inside))
    others: dict[int, list[int]] = defaultdict(list)
    for place in order[~inside[order]].tolist():
        others[strata[place]].append(place)
        others[ANY_STRATUM].append(place)
    cluster = clusters.dense
    gave_member: set[int] = set()
    gave_other: set[int] = set()
    for member in order[inside[order]].tolist():
        left = others[strata[member]]
        while left and cluster[left[-1]] in gave_other:
            left.pop()
        if left and cluster[member] not in gave_member:
            gave_member.add(cluster[member])
            gave_other.add(cluster[left[-1]])
            yield member, left.pop()
        if len(gave_member) == MOST_PAIRS:
            return


@dataclass(frozen=True)
class Standard:
    """What it takes for a phrase to name a group."""

    level_weight: float = 0.5
    """Of how well it fits the members at all, beside its lead. The lead alone favours the opposite of the others."""
    least_aptness: float = 1.5
    """In spreads of the scores. Below it, the best phrase is wrong more often than right."""

    def aptness(self, members: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Of each phrase, from the scores of some pairs."""
        lead = (members - others).mean(0)
        return np.asarray((lead + self.level_weight * members.mean(0)) / spread_of(np.concatenate([members, others])))


def _is_confirmed(members: np.ndarray, others: np.ndarray) -> bool:
    """By the sign test, from one phrase's scores."""
    won = np.count_nonzero(members > others)
    return bool(won >= _LEAST_WON * len(members) and bdtrc(won - 1, len(members), 0.5) <= _CHANCE)


def describe(phrases: Phrases | None, embed: Embed, inside: np.ndarray, strata: np.ndarray, clusters: Clusters) -> str:
    """The phrase that sets the inputs `inside` apart from others of their strata, or "" where none is confirmed.

    Only the pairs that are compared go through the encoder.
    """
    pairs = list(_pairs(inside, strata, clusters, np.random.default_rng(phrases.seed))) if phrases else []
    if not phrases or len(pairs) < FEWEST_PAIRS:
        return ""
    scores = phrases.scores(embed(np.ravel(pairs))).reshape(len(pairs), 2, -1)
    members, others = scores[np.isfinite(scores).all((1, 2))].swapaxes(0, 1)
    return confirmed_phrase(phrases, members, others, Standard()) if len(members) >= FEWEST_PAIRS else ""


def confirmed_phrase(phrases: Phrases, members: np.ndarray, others: np.ndarray, standard: Standard) -> str:
    """The phrase that one half of the pairs suggests and the other confirms, or "". Each half takes its turn."""
    is_even = np.arange(len(members)) % 2 == 0
    confirmed = []
    for suggests in (is_even, ~is_even):
        best = int(standard.aptness(members[suggests], others[suggests]).argmax())
        if _is_confirmed(members[~suggests, best], others[~suggests, best]):
            confirmed.append(best)
    aptness = standard.aptness(members, others)
    apt = [place for place in confirmed if aptness[place] >= standard.least_aptness]
    return phrases.texts[max(apt, key=aptness.__getitem__)] if apt else ""
