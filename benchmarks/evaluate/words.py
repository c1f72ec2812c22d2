"""Whether planted slices get the right phrase, and random groups none.

python -m benchmarks.evaluate.words SHARED PUBLIC
"""

import argparse
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.evaluate import words_photos
from benchmarks.evaluate.named_plants import TUNING, UNSEEN
from benchmarks.support.common import publish
from benchmarks.support.panel_features import MEDIUM, encoder
from benchmarks.support.panel_photos import Folders
from sorespot.core.encoders import Embedded, Reader
from sorespot.core.slices import Phrases, describe
from sorespot.core.slices.by_phrases import in_words
from sorespot.core.slices.confirming import FALSE_ALARMS
from sorespot.core.stats.clusters import Clusters
from sorespot.core.stats.strata import Errors

TUNED_ON = ("Office-Caltech", "COCO crops")
REPORTED_ON = ("Flickr", "BAR")
DRAWS = 5  # of the pairs, for each group
RANDOM_GROUPS = 200
ALARM_RUNS = 25
SEARCHED = 600  # photos
STRAYS = 10  # photos without the trait, in a mixed group of 50


class Seen(Reader):
    """SigLIP, for a source that is already its embeddings."""

    key = None

    def _embed(self, medium, x, lengths):
        raise NotImplementedError

    def _read(self, texts):
        return encoder("SigLIP").read(texts)

    def embedded(self, source, rows, task=""):
        rows = np.unique(rows)
        return Embedded(rows, torch.from_numpy(source[rows]))


@cache
def _phrases(seed):
    return Phrases.among([Seen("SigLIP")], MEDIUM, seed)


def _strata(y):
    """As in the search for slices, classes of under six photos count as one."""
    return np.unique(np.where(np.bincount(y)[y] >= 6, y, -1), return_inverse=True)[1]


def _description(case, inside, seed):
    return describe(_phrases(seed), case.seen.__getitem__, inside, _strata(case.y), Clusters.independent(len(inside)))


def _made(folders, sets, plants):
    return [words_photos.made(folders, data, kind, plant) for data in sets for kind, plant in plants.items()]


def _with_strays(case):
    others = np.random.default_rng(0).permutation(np.flatnonzero(~case.inside))
    return case.inside | np.isin(np.arange(len(case.inside)), others[:STRAYS])


def _named(title, cases, members=lambda case: case.inside):
    outcomes = Counter()
    for case in cases:
        texts = [_description(case, members(case), seed) for seed in range(DRAWS)]
        outcomes.update("right" if text in case.right else "wrong" if text else "none" for text in texts)
        print(f"  {case.name} ({case.inside.sum()}): {dict(Counter(texts))}")
    return [title, len(cases), *(f"{outcomes[kind] / outcomes.total():.0%}" for kind in ("right", "none", "wrong"))]


def planted(folders):
    tuning = [*_made(folders, TUNED_ON, TUNING), *words_photos.office_domains(folders)]
    known = _made(folders, REPORTED_ON[:1], TUNING)
    unseen = _made(folders, REPORTED_ON, UNSEEN)
    natural = [*words_photos.bar_places(folders), *words_photos.coco_places(folders)]
    rows = [
        _named("tuned on", tuning),
        _named("the same changes, on other photos", known),
        _named("other changes, on other photos", unseen),
        _named("natural places", natural),
        _named("**all that were not tuned on**", [*known, *unseen, *natural]),
        _named("those, with ten photos that lack the trait", [*known, *unseen, *natural], _with_strays),
    ]
    publish("words-planted", ["Groups", "Number", "Rightly named", "No name", "Another name"], rows)


def _search(case, places, wrong):
    errors = Errors(wrong, _strata(case.y[places]), Clusters.independent(len(places)))
    return in_words([], _phrases(0), case.seen, places, errors, FALSE_ALARMS)


def _random_group_is_named(case, generator):
    inside = generator.permutation(len(case.y)) < generator.integers(12, 100)
    return bool(_description(case, inside, 0))


def _raises_alarm(case, generator):
    """Each class has its own rate of errors, so that a phrase for a class would stand out."""
    places = np.sort(generator.permutation(len(case.y))[:SEARCHED])
    strata = _strata(case.y[places])
    rates = generator.beta(1, 5, strata.max() + 1)
    return bool(_search(case, places, generator.random(len(places)) < rates[strata]))


def random_groups(folders):
    generator = np.random.default_rng(0)
    rows = []
    for data in (*REPORTED_ON, "grocery", "ELPV"):
        case = words_photos.plain(folders, data)
        named = sum(_random_group_is_named(case, generator) for _ in range(RANDOM_GROUPS))
        alarms = sum(_raises_alarm(case, generator) for _ in range(ALARM_RUNS))
        rows.append([data, f"{named} of {RANDOM_GROUPS}", f"{alarms} of {ALARM_RUNS}"])
    publish("words-random", ["Photos", "Random groups that get a name", "Random errors that give a slice"], rows)


def found(folders):
    """By phrases alone, where the model errs on 60% of the planted photos and 10% of the rest."""
    generator = np.random.default_rng(0)
    cases = _made(folders, REPORTED_ON, UNSEEN)
    slices = mostly_planted = right = 0
    for case in cases:
        order = generator.permutation(len(case.y))
        places = np.sort(order[np.argsort(~case.inside[order], kind="stable")][:SEARCHED])
        inside = case.inside[places]
        wrong = generator.random(len(places)) < np.where(inside, 0.6, 0.1)
        for one in _search(case, places, wrong)[:1]:
            slices += 1
            mostly_planted += inside[one.rows].mean() > 0.5
            right += one.description in case.right
            print(f"  {case.name}: {one.title}, {inside[one.rows].mean():.0%} planted")
    header = ["Cases", "A slice is confirmed", "Most of it is planted", "It is rightly described"]
    publish("words-found", header, [[len(cases), slices, mostly_planted, right]])


def main():
    parts = {part.__name__: part for part in (planted, found, random_groups)}
    parser = argparse.ArgumentParser()
    parser.add_argument("shared", type=Path, help="the folder with subjects/ and data/")
    parser.add_argument("public", type=Path, help="the folder with BAR/, office/ and elpv/")
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](Folders(arguments.shared.resolve(), arguments.public.resolve()))


if __name__ == "__main__":
    main()
