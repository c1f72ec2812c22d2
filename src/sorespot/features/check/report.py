"""The report of a check."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sorespot.core.data import Source
from sorespot.core.errors import count
from sorespot.core.model import Subject
from sorespot.core.preflight import Finding
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Next, Report, Section, Table, Tile

_OUTPUTS = {"classification": "classes", "verification": "dimensions", "multi-label": "labels"}


@dataclass(frozen=True)
class CheckedData:
    role: str
    source: Source
    shown: np.ndarray
    found: Finding


def _tiles(data: CheckedData) -> Iterator[Tile]:
    rows = data.source.read(data.shown).rows
    for row, view in zip(rows.tolist(), previews(data.source, rows)):
        yield Tile([("", view)], data.source.ids[row])


def _sides(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _layer_rows(subject: Subject) -> list[list[str]]:
    roles = dict.fromkeys(subject.encoder.key_layers, "excitable neurons")
    if subject.encoder.layers:
        roles[subject.encoder.default_layer] = ", ".join(
            filter(None, ["default for nss", roles.get(subject.encoder.default_layer)])
        )
    return [[layer.name, _sides(layer.shape), roles.get(layer, "")] for layer in subject.encoder.layers]


def _all_clear(checked: Sequence[CheckedData], not_checked: Collection[str]) -> str:
    if "accuracy" in not_checked:
        return "The model runs on its data." if checked else "The model runs."
    if open_questions := [name for name in ("normalisation", "features", "preprocessing") if name in not_checked]:
        return f"The model and its data are usable, but its {' and '.join(open_questions)} could not be confirmed."
    return "The model and its data are usable."


def _measure(subject: Subject) -> str:
    return "equal error rate" if subject.compares else "accuracy"


def _figure(found: Finding) -> str:
    return f"{found.eer if found.accuracy is None else found.accuracy:.1%}"


def check_report(
    subject: Subject, checked: Sequence[CheckedData], problems: Sequence[str], not_checked: Collection[str], step: Next
) -> Report:
    layers, scored = _layer_rows(subject), [data for data in checked if data.found.is_scored]
    width = max((len(name) for name, *_ in layers), default=0)
    listing = [f"  {name:{width}}  {shape:12}  {role}".rstrip() for name, shape, role in layers]
    verdict = f"Found {count(len(problems), 'problem')}." if problems else _all_clear(checked, not_checked)
    if scored:
        verdict += f" {_measure(subject).capitalize()} on a sample is {_figure(scored[0].found)}"
        verdict += f", at a threshold of {scored[0].found.threshold:g}." if subject.compares else "."
    figures = [
        (_figure(d.found), f"{_measure(subject)} on {d.found.size:,} inputs of {Path(d.source.name).name}")
        for d in scored
    ]
    single = subject.single
    figures += [
        (str(len(single.classes.names)), _OUTPUTS[subject.card.task]),
        (_sides(single.medium.shape), "input shape"),
    ]
    if subject.card.features:
        figures.append((_sides(single.medium.normalise(single.medium.probes(1)).shape[1:]), "spectrogram"))
    sections = [
        Section(
            f"The {d.role}, as the model is given it", f"{count(len(d.source), 'input')}.", tiles=partial(_tiles, d)
        )
        for d in checked
    ]
    table = Table(["Name", "Shape", "Used for"], layers)
    sections.append(Section("Layers", "Any of these can be given to --layer.", table=table))
    if problems:
        return Report(verdict, "problem", [*listing, *problems], figures, sections)
    return Report(verdict, "fine", listing, figures, sections, step)
