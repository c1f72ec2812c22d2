"""The report of a check."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sorespot.core.data import Source
from sorespot.core.errors import count
from sorespot.core.medium import medium_of
from sorespot.core.model import Subject
from sorespot.core.preflight import Finding
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Next, Report, Section, Table, Tile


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


def check_report(
    subject: Subject, checked: Sequence[CheckedData], problems: Sequence[str], not_checked: Collection[str], step: Next
) -> Report:
    layers, scored = _layer_rows(subject), [data for data in checked if data.found.score is not None]
    width = max((len(name) for name, *_ in layers), default=0)
    listing = [f"  {name:{width}}  {shape:12}  {role}".rstrip() for name, shape, role in layers]
    verdict = f"Found {count(len(problems), 'problem')}." if problems else _all_clear(checked, not_checked)
    measure, medium = subject.task.card_check.MEASURE, medium_of(subject.card)
    for found in [data.found for data in scored[:1]]:
        verdict += f" {measure.capitalize()} on a sample is {found.score:.1%}"
        verdict += "." if found.threshold is None else f", at a threshold of {found.threshold:g}."
    figures = [
        (f"{d.found.score:.1%}", f"{measure} on {d.found.size:,} inputs of {Path(d.source.name).name}") for d in scored
    ]
    outputs = max(len(subject.classes.names), subject.encoder.probed.shape[1])
    figures += [(str(outputs), subject.task.output_noun), (_sides(medium.shape), "input shape")]
    if subject.card.features:
        figures.append((_sides(medium.normalise(medium.probes(1)).shape[1:]), "spectrogram"))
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
