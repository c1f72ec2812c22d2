"""Shortcuts that nobody planted: the usual place of an action in BAR, and the usual source of a class in Office."""

import tempfile
from pathlib import Path

import sorespot
from benchmarks.repair.fields import Field
from benchmarks.support import panel_features
from benchmarks.support.common import kept, percent, publish
from benchmarks.support.panel_photos import main

_FIELDS = ("BAR", "Office-Caltech, tied")


def _removed(field, data, explanation, numbers):
    if not numbers:
        return {"accuracy": field.accuracy(field.net), "status": "nothing to remove"}
    result = sorespot.repair(field.net, data, from_=explanation, remove=numbers, **field.options)
    return {"accuracy": field.accuracy(result.model or field.net), "status": result.summary["status"]}


def _measured(field):
    """It removes what is suspect. Where nothing is, it removes the largest phrase, as a person might."""
    data = field.labelled("data")
    encoder = panel_features.encoder("SigLIP")
    with tempfile.TemporaryDirectory() as folder:
        explanation = sorespot.explain(field.net, data, encoder=encoder, out=Path(folder) / "run", **field.options)
        phrases = sorted((row for row in explanation.concepts if row.origin == "words"), key=lambda row: -row.share)
        numbers = explanation.summary["suspects"] or [row.number for row in phrases[:1]]
        after = _removed(field, data, explanation, numbers)
    concepts = [row.summary() for row in explanation.concepts]
    return {"concepts": concepts, "removed": numbers, "before": field.accuracy(field.net), **after}


def _words(concepts):
    return "; ".join(f"{one['class']}: {one['name'] or 'unnamed'}" for one in concepts) or "none"


def real(folders):
    rows = []
    for name in _FIELDS:
        record = kept(f"real-shortcuts-{name}", lambda name=name: _measured(Field(folders, name, 0)))
        named = [one for one in record["concepts"] if one["name"]]
        suspects = [one for one in record["concepts"] if one["suspect"]]
        removed = [one for one in record["concepts"] if one["concept"] in record["removed"]]
        accuracies = f"{percent(record['before'])} → {percent(record['accuracy'])}"
        rows.append([name, _words(named), _words(suspects), _words(removed), f"{accuracies} ({record['status']})"])
    publish("shortcuts-real", ["", "Named concepts", "Suspect", "Removed", "Accuracy in the field"], rows)


if __name__ == "__main__":
    main(real)
