"""The check of a model with a head: its layers, what it lacks, and the core's trials of other cards."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import count
from sorespot.core.medium import medium_of
from sorespot.core.model.encoder import Capability
from sorespot.core.passes import Runner
from sorespot.core.preflight import Finding, Problem, card_check
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Section, Table, Tile
from sorespot.features.check.inspection import CheckedData, Inspection

_SHOWN = 8
_WITHOUT: dict[Capability, str] = {
    "neurons": "select runs on its outputs alone, and nss, neurons and coverage cannot run",
    "gradients": "generate uses the weaker swarm, and diagnose tries only ready-made triggers",
    "training": "repair cannot run",
}


def _sides(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


class RowInspection(Inspection):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._subject = runner.subject
        self._kind = runner.subject.task.card_check
        self.measure = self._kind.MEASURE
        self.next = self._kind.NEXT

    def problems_of_the_model(self) -> list[Problem]:
        encoder = self._subject.encoder
        for capability, loss in _WITHOUT.items():
            if reason := encoder.lacks.get(capability):
                notices.warn(f"{encoder.name}: {reason}, so {loss}.")
        if not encoder.random_outputs:
            return []
        return [Problem("random", "its outputs are random in eval mode. Pass training=self.training to dropout.")]

    def examined(self, source: Source, use_labels: bool) -> Finding:
        return card_check(self.runner, source).examined(use_labels=use_labels)

    def scores(self, score: float | None, threshold: object) -> dict[str, object]:
        return self._kind.summary(score, threshold)

    def summary(self) -> dict[str, Any]:
        encoder = self._subject.encoder
        return {
            "classes": self._subject.classes.names,
            "layers": [{"name": layer.name, "shape": layer.shape} for layer in encoder.layers],
            "default_layer": encoder.default_layer.name if encoder.layers else None,
            "lacks": encoder.lacks,
        }

    def _layer_rows(self) -> list[list[str]]:
        encoder = self._subject.encoder
        roles = {layer: ["excitable neurons"] for layer in encoder.key_layers}
        if encoder.layers:
            roles.setdefault(encoder.default_layer, []).insert(0, "default for nss")
        return [[layer.name, _sides(layer.shape), ", ".join(roles.get(layer, []))] for layer in encoder.layers]

    def notes(self) -> list[str]:
        layers = self._layer_rows()
        width = max((len(name) for name, *_ in layers), default=0)
        return [f"  {name:{width}}  {shape:12}  {role}".rstrip() for name, shape, role in layers]

    def figures(self) -> list[tuple[str, str]]:
        subject = self._subject
        medium = medium_of(subject.card)
        outputs = max(len(subject.classes.names), subject.encoder.probed.shape[1])
        figures = [(str(outputs), subject.task.output_noun), (_sides(medium.shape), "input shape")]
        if subject.card.features:
            figures.append((_sides(medium.normalise(medium.probes(1)).shape[1:]), "spectrogram"))
        return figures

    def _tiles(self, source: Source) -> Iterator[Tile]:
        rows = source.read(self.runner.sample(source, _SHOWN, "shown")).rows
        for row, view in zip(rows.tolist(), previews(source, rows)):
            yield Tile([("", view)], source.ids[row])

    def sections(self, checked: Sequence[CheckedData]) -> list[Section]:
        sections = [
            Section(
                f"The {data.role}, as the model is given it",
                f"{count(len(data.source), 'input')}.",
                tiles=partial(self._tiles, data.source),
            )
            for data in checked
        ]
        table = Table(["Name", "Shape", "Used for"], self._layer_rows())
        return [*sections, Section("Layers", "Any of these can be given to --layer.", table=table)]
