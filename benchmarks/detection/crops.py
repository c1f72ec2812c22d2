"""What an encoder's opinion on the crops of doubtful boxes adds to a detector's `select`."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

import sorespot
from benchmarks.detection.subjects import detections, labels_file, results_file
from benchmarks.support.common import kept, main, percent, publish
from sorespot.core.data.sampling import ranks_within
from sorespot.core.encoders import Reader
from sorespot.tasks.detection import round as rounds
from sorespot.tasks.detection.forecast import WORK_OF_A_PHOTO, shifted
from sorespot.tasks.detection.measures.matching import Matched

DETECTOR = "fastestdet"
BUDGETS = (25, 50, 100)
_MOST_MATCHED = 100  # of a photo's boxes


def picked(shared, budget, encoder, revise):
    """The picks, and which boxes were judged, with their chances before and after `revise`."""
    judged = []

    def noted(chances, places, shifts):
        judged.extend([places, chances[places], (after := revise(chances, places, shifts))[places]])
        return after

    files = [str(results_file(shared, DETECTOR, part)) for part in ("reference", "pool")]
    with patch.object(rounds, "shifted", noted):
        picks = sorespot.select(
            both_parts(files),
            labels_file(shared, "pool"),
            reference=labels_file(shared, "reference"),
            budget=budget,
            encoder=encoder,
            quiet=True,
        )
    return picks, judged


def both_parts(files):
    path = Path(files[0]).with_name(f"{DETECTOR}-both.json")
    path.write_text(json.dumps([box for file in files for box in json.loads(Path(file).read_text())]))
    return f"predictions:{path}"


def outcomes(pool):
    """For each found box: whether it is right, and whether it lies on a crowd."""
    is_matched = ranks_within(pool.found.photo) < _MOST_MATCHED
    matched = Matched.of(pool.photos.truth, pool.found[is_matched], len(pool.names))
    columns = np.zeros((2, len(pool.found)), bool)
    columns[:, is_matched] = matched.hits[0], matched.ignored[0]
    return columns


def row(shared, encoder, revise=shifted):
    pool = detections(shared, DETECTOR, "pool")
    matched = pool.matched()
    work = np.bincount(matched.objects.photo, minlength=len(pool.photos)) + WORK_OF_A_PHOTO
    gains = []
    for budget in BUDGETS:
        picks, judged = picked(shared, budget, encoder, revise)
        rows = [pool.photos.ids.index(one) for one in picks.ids]
        errors = matched.errors(picks.summary["threshold"], len(pool.photos))
        gains.append(f"{errors[rows].sum() / work[rows].sum():.2f}")
    if not judged:
        return [*gains, 0, "", ""]
    places, *chances = judged
    is_right, is_ignored = (column[places] for column in outcomes(pool))
    areas = (roc_auc_score(is_right[~is_ignored], one[~is_ignored]) for one in chances)
    return [*gains, len(places), *map(percent, areas)]


def opinions(shared):
    read_classes = Reader.read_classes
    hits = outcomes(detections(shared, DETECTOR, "pool"))[0]

    def shuffled():
        def read_shuffled(reader, names):
            return read_classes(reader, np.random.default_rng(0).permutation(names).tolist())

        with patch.object(Reader, "read_classes", read_shuffled):
            return row(shared, "auto")

    def perfect(chances, places, shifts):
        return np.where(np.isin(np.arange(len(chances)), places), hits, chances)

    ways = {
        "no encoder": lambda: row(shared, None),
        "`--encoder auto`": lambda: row(shared, "auto"),
        "the same, with the names shuffled": shuffled,
        "the labels as the judge of the same boxes": lambda: row(shared, "auto", perfect),
    }
    rows = [[title, *kept(f"crops-{number}", way)] for number, (title, way) in enumerate(ways.items())]
    header = [*(f"{budget} picks" for budget in BUDGETS), "Boxes judged for 100", "Their AUROC: before", "After"]
    publish("detection-crops", ["Opinion", *header], rows)


if __name__ == "__main__":
    main(opinions)
