"""Selection on the photo panel, with `--encoder auto` and without, and the labels that `evaluate` suspects."""

import numpy as np
import torch

from benchmarks.select import panel, photos
from benchmarks.select.baselines import further_scores, rival_lead
from benchmarks.select.panel_cases import AUTO, Case, at_a_tenth
from benchmarks.support import panel_features as features
from benchmarks.support.common import kept, percent, publish
from benchmarks.support.panel_photos import main
from sorespot.core.neural.neighbours import compact
from sorespot.features.select import LabelledRows, mislabelled
from sorespot.features.select.stacking import stacked

_WRONG_LABELS = 0.05


def _best(scores, is_wrong):
    return max(at_a_tenth(np.argsort(-score.numpy(), kind="stable"), is_wrong) for score in scores)


def _plain_scores(case):
    def part(rows):
        logits, embedding = panel.outputs(case.folders, case.pair, rows)
        return {"logits": logits, "embedding": embedding, "y": torch.from_numpy(case.data.y[rows])}

    everything = np.ones(len(case.pool), bool)
    return photos.baselines(None, photos.Pair(clean=True), part(case.pool), everything, part(case.reference)).values()


def _mutating_scores(case):
    """Of the baselines that run every input in the mirror, or in both views."""
    own, *others = (case.outputs(view)[0] for view in (None, *features.MEDIUM.views))
    for logits in (torch.stack([own, others[0]]), torch.stack([own, *others])):
        yield from (score for name, score in further_scores(logits).items() if "+" in name)
        yield rival_lead(logits.mean(0).softmax(1), own.argmax(1))


def _disagreement_scores(case):
    """SigLIP alone, on every photo: how little it believes the model's answer, and how far its own leads."""
    names = case.opinion("SigLIP", case.pool).names.double()
    predicted = case.outputs()[0].argmax(1)
    yield -names.log_softmax(1).gather(1, predicted[:, None])[:, 0]
    yield rival_lead(names.softmax(1), predicted)


def _picks(case, encoders=()):
    ranking = case.stack(encoders).ranking()
    return at_a_tenth(ranking.order(), case.is_wrong), ranking.advice.shown / len(case.pool) if encoders else 0


def result(folders, pair):
    def measured():
        case = Case(folders, pair)
        is_wrong = case.is_wrong
        helped, shown = _picks(case, AUTO)
        return {
            "Its error": float(is_wrong.mean()),
            "Best at one pass": _best(_plain_scores(case), is_wrong),
            "Best that mutates all": _best(_mutating_scores(case), is_wrong),
            "`auto`": _picks(case)[0],
            "SigLIP's disagreement": _best(_disagreement_scores(case), is_wrong),
            "`--encoder auto`": helped,
            "The same, without a reference": _picks(Case(folders, pair, has_reference=False), AUTO)[0],
            "Perfect": at_a_tenth(np.argsort(~is_wrong), is_wrong),
            "Shown to SigLIP": shown,
        }

    return kept(f"panel-{pair.title}", measured)


def means(folders, pairs=tuple(panel.REPORTED_PAIRS)):
    results = [result(folders, pair) for pair in pairs]
    found = {name: np.mean([one[name] for one in results]) for name in results[0]}
    return found | {"best": np.mean([max(one["Best at one pass"], one["Best that mutates all"]) for one in results])}


def picks(folders):
    gaps = []
    for name, pairs in (("panel-reported", panel.REPORTED_PAIRS), ("panel-tuned", panel.TUNING_PAIRS)):
        header = list(result(folders, pairs[0]))
        mean = means(folders, pairs)
        rows = [[pair.title, *map(percent, result(folders, pair).values())] for pair in pairs]
        publish(name, ["Pair", *header], [*rows, ["**mean**", *(percent(mean[column]) for column in header)]])
        gaps.append(f"{(mean['`--encoder auto`'] - mean['best']) / (mean['Perfect'] - mean['best']):.0%}")
    publish("panel-gap", ["Of the gap from the best baseline to a perfect ranking, closed", "Where tuned"], [gaps])


def no_harm(folders):
    """The least gain over `auto` without an encoder, and the mean one."""
    named = [pair for pair in panel.REPORTED_PAIRS if pair.network == "ResNet-18"]
    groups = {
        '"ok" and "defect", on ELPV': ([panel.NAMELESS_PAIR], ""),
        "numbers for names": ([*named, panel.NAMELESS_PAIR], "numbers"),
        "shuffled names": ([*named, panel.NAMELESS_PAIR], "shuffled"),
        "encoders that give noise": ([*named, panel.NAMELESS_PAIR], "noise"),
        "a model that is better than SigLIP": ([panel.Pair("CIFAR-10", "DINOv2"), panel.Pair("Flickr", "ViT-B")], ""),
    }

    def gain(case):
        name = f"harm-{case.pair.title}-{case.has_reference}-{case.spoilt}"
        return kept(name, lambda: _picks(case, AUTO)[0] - _picks(case)[0])

    def cells(pairs, spoilt):
        for has_reference in (True, False):
            gains = [100 * gain(Case(folders, pair, has_reference, spoilt)) for pair in pairs]
            yield f"{min(gains):+.1f} / {np.mean(gains):+.1f}".replace("-", "−")

    rows = [[title, len(pairs), *cells(pairs, spoilt)] for title, (pairs, spoilt) in groups.items()]
    publish("panel-harm", ["Where", "Pairs", "Worst / mean gain", "The same, without a reference"], rows)


def _suspected(folders, pair, has_encoders):
    """Of the planted labels, the share found; and of the suspects, the share planted."""
    case = Case(folders, pair)
    logits, embedding = case.outputs()
    classes = logits.shape[1]
    generator = np.random.default_rng(0)
    is_planted = generator.random(len(logits)) < _WRONG_LABELS
    y = (case.data.y[case.pool] + is_planted * generator.integers(1, classes, len(logits))) % classes
    rows = np.arange(len(y))
    seen = LabelledRows(rows, y, rows, logits.log_softmax(1), compact(embedding))
    encoders = features.stored_encoders(folders, pair.data, case.pool) if has_encoders else ()
    is_suspect = mislabelled(case.head, None, seen, encoders).are_suspect
    return [float(is_suspect[is_planted].mean()), float(is_planted[is_suspect].mean()) if is_suspect.any() else 1.0]


def suspected_labels(folders):
    def row(pair):
        found = [
            kept(f"suspects-{pair.title}-{on}", lambda on=on: _suspected(folders, pair, on)) for on in (False, True)
        ]
        return [pair.title, *(" / ".join(map(percent, one)) for one in found)]

    pairs = [pair for pair in [*panel.REPORTED_PAIRS, panel.NAMELESS_PAIR] if pair.network == "ResNet-18"]
    publish("panel-suspects", ["Pair", "Recall / precision", "With `--encoder auto`"], list(map(row, pairs)))


def tuning(folders):
    """Prints the weights of the belief before the second looks, and then of each look."""
    cases = []
    for case in (Case(folders, pair) for pair in panel.TUNING_PAIRS):
        evidence = case.stack().evidence
        if evidence.new_scenes == 1:
            before = stacked(evidence.parts, (), evidence.known({})).logits
            places = evidence.partial_signals[0].places
            x = torch.stack([before[places], *(one.values for one in evidence.partial_signals)], 2)
            cases.append((x, torch.from_numpy(case.data.y[case.pool])[places], evidence.logits.argmax(1)[places]))
    print([round(weight, 2) for weight in photos.fitted(cases, (1.0, 0.3, 0.3, 0.0))])


if __name__ == "__main__":
    main(picks, no_harm, suspected_labels, tuning)
