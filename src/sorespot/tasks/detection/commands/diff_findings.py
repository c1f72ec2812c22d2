"""What a comparison of two detectors finds, with labels and without."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count, first_few
from sorespot.core.runs.options import amount
from sorespot.core.runs.report import Opens, Section, Table
from sorespot.core.stats.clusters import FEWEST_CLUSTERS, Clusters
from sorespot.core.stats.paired import PASSING
from sorespot.features.diff.verdict import points_of
from sorespot.tasks.detection import pictures
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.commands.diff_report import Compared
from sorespot.tasks.detection.gate import SAME_IOU, SAME_SCORE, DetectorGate, Likeness
from sorespot.tasks.detection.measures.scorecard import DetectionScorecard
from sorespot.tasks.detection.prelabels import labelling_files, within_room
from sorespot.tasks.detection.session import Detections, threshold_for

_TITLES = {"map50": "mAP50", "map": "mAP", "f1": "F1 at the threshold"}
_MEANINGS = ("an object that is gained", "the old model's box", "the new model's box", "an object that is lost")
_USUALLY_ASKED = 200


def _reasons(gate: DetectorGate) -> list[str]:
    names, words = gate.old.class_names, {}
    for name, (change, low, high) in gate.rates.items():
        words[name] = (
            f"{_TITLES[name]} changes by {points_of(change)} points (95%: {points_of(low)} to {points_of(high)})"
        )
    reasons = [words.pop(name) for name, verdict in gate.verdicts.items() if verdict == gate.verdict not in PASSING]
    reasons += [f"it has lost {first_few([names[label] for label in gate.lost], 5)}"] * bool(gate.lost)
    reasons += [f"it may have lost {first_few([names[label] for label in gate.unproven], 5)}"] * bool(gate.unproven)
    reasons += [f"it takes {FEWEST_CLUSTERS} scenes with objects to tell"] * (gate.clusters < FEWEST_CLUSTERS)
    return [
        *reasons,
        *words.values(),
        *["more labelled photos, or a larger --tolerance, would decide"] * (gate.verdict == "undecided"),
    ]


def by_labels(both: Sequence[Detections], clusters: Clusters, tolerance: float, seed: int) -> Compared:
    (photos, names), stated = (both[0].photos, both[0].names), [one.detector.card.threshold for one in both]
    matched = [one.matched() for one in both]
    # Where neither card has a threshold, each model gets its best. Where one has, the other would be used at it too.
    thresholds = [
        own or next(filter(None, stated), None) or threshold_for(one.detector, m)[0]
        for own, one, m in zip(stated, both, matched)
    ]
    old, new = (
        DetectionScorecard(photos.source, names, m, t, np.arange(len(photos)), clusters, seed)
        for m, t in zip(matched, thresholds)
    )
    gate, objects = DetectorGate(old, new, tolerance), old.matched.objects
    if not any(stated) and abs(old.threshold - new.threshold) > SAME_SCORE:
        moved = f"the best moves from {old.threshold:g} to {new.threshold:g}, and each model was judged at its own"
        notices.skip("the threshold", f"{moved}. If you will keep yours, put it in a card")
    (before, after), scores = gate.found, np.column_stack([m.found_at for m in matched])
    places = np.flatnonzero(before != after)
    places = places[np.argsort(-np.abs(np.diff(scores[places].clip(0))[:, 0]), kind="stable")]
    shown = [card.matched.found[card.matched.shown(card.threshold)] for card in (old, new)]
    tones = np.append(
        np.where(after[places], pictures.LABEL, pictures.MISSED),
        np.repeat([pictures.ANSWER, pictures.FALSE], list(map(len, shown))),
    )
    marks = pictures.Marks(photos, names, Boxes.joined([objects[places], *shown]), tones, _MEANINGS)
    changed = {"lost": np.flatnonzero(before[places]), "gained": np.flatnonzero(after[places])}
    lost, gained = (np.bincount(objects.label[places[at]], minlength=len(names)) for at in changed.values())
    areas, rates = [card.by_class("map50") for card in (old, new)], gate.rates
    rows = [
        [
            names[at],
            f"{areas[0][at]:.1%} → {areas[1][at]:.1%}",
            *(Opens(f"{n[at]:,}", {"label": names[at], "outcome": o}) for o, n in zip(changed, (lost, gained))),
        ]
        for at in np.argsort(gained - lost, kind="stable").tolist()
        if lost[at] + gained[at]
    ]
    summary: dict[str, Any] = dict(zip(("change", "low", "high"), rates["map50"]))
    summary["rates"] = {
        k: dict(zip(("change", "low", "high", "verdict"), (*rate, gate.verdicts[k]))) for k, rate in rates.items()
    }
    summary |= {"fixed": gained.sum(), "regressed": lost.sum(), "lost_classes": [names[label] for label in gate.lost]}
    summary |= {
        "by_class": {
            names[at]: {"fixed": gained[at], "regressed": lost[at]} for at in np.flatnonzero(lost + gained).tolist()
        }
    }
    summary |= {
        role: {"map50": c.measure("map50"), "map": c.measure("map"), "threshold": c.threshold}
        for role, c in (("old", old), ("new", new))
    }
    figures: list[tuple[str | Opens, str]] = [
        (f"{old.measure('map50'):.1%} → {new.measure('map50'):.1%}", f"mAP50, on {count(len(objects), 'object')}")
    ]
    figures += [(Opens(f"{len(at):,}", {"outcome": outcome}), f"objects {outcome}") for outcome, at in changed.items()]
    table = [Section("By class", table=Table(["Class", "AP50", "Lost", "Gained"], rows))] * bool(rows)
    reasons = [*_reasons(gate), f"objects are counted at thresholds of {old.threshold:g} and {new.threshold:g}"]
    return Compared(
        gate.verdict,
        reasons,
        summary,
        marks,
        changed,
        np.where(np.isinf(scores), np.nan, scores)[places],
        figures,
        table,
    )


def by_likeness(
    both: Sequence[Detections], clusters: Clusters, tolerance: float, budget: int | str | None, seed: int
) -> Compared:
    photos, names, stated = both[0].photos, both[0].names, [one.detector.card.threshold for one in both]
    thresholds = [own or next(filter(None, stated), None) or threshold_for(both[0].detector, None)[0] for own in stated]
    likeness = Likeness.of([one.found for one in both], thresholds)
    (share, _, high), differing, (old, new) = likeness.share(clusters), likeness.photos, likeness.boxes
    notices.skip("labels", "the photos have none, so it can show that the two are alike, but not which is better")
    is_alike = (
        high <= tolerance
        and not likeness.silent
        and clusters[old.photo].count >= FEWEST_CLUSTERS
        and not photos.source.skipped
    )
    rows = np.random.default_rng(seed).permutation(differing)[
        : 0 if is_alike else _USUALLY_ASKED if budget is None else amount(budget, len(differing), "--budget")
    ]
    reasons = [
        f"{np.nan_to_num(share):.1%} of the boxes differ (95%: up to {high:.1%}), "
        f"in {len(differing):,} of {count(len(photos), 'photo')}"
    ]
    reasons += [
        f"the new model has none of the old one's boxes of {first_few([names[at] for at in likeness.silent], 5)}"
    ] * bool(likeness.silent)
    reasons += [
        f"two boxes are the same within an IoU of {SAME_IOU} and a score of {SAME_SCORE}, "
        f"and those from a score of {thresholds[0]:g} count"
    ]
    is_paired = likeness.iou[0] > 0
    iou, shift = (
        float(np.median(values[0][is_paired])) if is_paired.any() else np.nan
        for values in (likeness.iou, likeness.shift)
    )
    is_alone, both_scores = (
        np.concatenate(likeness.iou) == 0,
        np.column_stack(
            [np.append(old.score, new.score - likeness.shift[1]), np.append(old.score + likeness.shift[0], new.score)]
        ),
    )
    is_old, differs = np.arange(len(is_alone)) < len(old), np.concatenate(likeness.differs)
    both_scores[is_alone, 1 * is_old[is_alone]] = np.nan
    order = np.argsort(-np.abs(np.concatenate(likeness.shift)), kind="stable")
    is_listed_twice = ~is_old & (both_scores[:, 0] >= thresholds[0])
    kinds = {"lost": is_old & is_alone, "gained": ~is_old & is_alone, "changed": differs & ~is_alone & ~is_listed_twice}
    marks = pictures.Marks(
        photos,
        names,
        Boxes.joined([old, new]),
        np.where(is_old, pictures.ANSWER, pictures.FALSE),
        ("", *_MEANINGS[1:3]),
    )
    summary: dict[str, Any] = {
        "change": None,
        "low": -high,
        "high": high,
        "differing_boxes": share,
        "disagreements": len(differing),
    }
    summary |= {
        "median_iou": iou,
        "median_score_shift": shift,
        "old": {"threshold": thresholds[0]},
        "new": {"threshold": thresholds[1]},
    }
    figures = [(f"{np.nan_to_num(share):.1%}", "of the boxes differ")] + [
        (f"{iou:.3f}", "median IoU of the two's boxes"),
        (f"{shift:+.3f}", "median change of score"),
    ] * bool(is_paired.any())
    copied = within_room(photos, rows)

    def files() -> Iterator[tuple[str, bytes]]:
        if len(rows):
            yield (
                "selection.csv",
                csv_bytes(["rank", "id"], enumerate((photos.source.ids[row] for row in rows.tolist()), 1)),
            )
            yield from labelling_files(
                photos, rows, copied, old[:0], names
            )  # either model's boxes would sway the labels

    changed = {outcome: order[chosen[order]] for outcome, chosen in kinds.items()}
    return Compared(
        "equivalent" if is_alike else "undecided",
        reasons,
        summary,
        marks,
        changed,
        both_scores,
        figures,
        (),
        rows.tolist(),
        files,
    )
