"""From a card, a spec or a module to a `Detector`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sorespot.core import card as cards
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe, factories
from sorespot.core.model.devices import CPU, Placement
from sorespot.core.model.exported import Loaded
from sorespot.core.model.loading import existing
from sorespot.core.model.other_formats import refuse_other_format
from sorespot.core.model.weights import load_weights
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.models import huggingface, networks, torchvision_detectors
from sorespot.tasks.detection.models.detector import Detector, Origin, Runnable
from sorespot.tasks.detection.models.formats import TORCHVISION
from sorespot.tasks.detection.models.graphs import DetectorGraph
from sorespot.tasks.detection.models.recorded import RecordedDetector
from sorespot.tasks.whole_photos.specs import hub_name, predictions_path


class _Loader:
    """Builds a recipe's detector, with a method for each format."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.name, self._path, keys = recipe.card_keys()
        self._keys = keys | {"task": "detection"}
        self._folder = self._path.parent if self._path else recipe.folder
        self.card = self._origin({}).card
        self._weights = Path(self.card.weights) if self.card.weights else None

    def _origin(self, implied: Mapping[str, Any]) -> Origin:
        """The origin whose card has the user's keys, laid over those that the model's own files imply."""
        card = cards.validated_as(DetectorCard, cards.merged(implied, self._keys), self.name)
        return Origin(card, self.name, self._path, CPU, self._recipe.batch_size)

    def _placed(self, build: Callable[[Origin], Runnable], origin: Origin) -> Runnable:
        """The detector, built on the first device where it runs."""
        placement = Placement(self.name, self._recipe.device)
        return placement.tried(lambda device: build(replace(origin, device=device)), Runnable.try_out)

    def from_module(self) -> Runnable:
        return self._placed(partial(networks.TorchDetector, Loaded(self._recipe.model)), self._origin({}))

    def from_predictions(self, file: str) -> Detector:
        stored = (self._folder / Path(file).expanduser()).absolute()
        self._keys["model"] = f"predictions:{stored}"
        return RecordedDetector(stored, self._origin({}))

    def from_onnx(self, spec: str) -> Runnable:
        graph = DetectorGraph(existing(spec))
        return self._placed(partial(networks.OnnxDetector, graph), self._origin(graph.card_keys(self.name)))

    def from_hub(self, repository: str) -> Runnable:
        module, processor, implied = huggingface.load(repository)
        if self._weights:
            load_weights(module, self._weights)
        return self._placed(partial(huggingface.HubDetector, module, processor), self._origin(implied))

    def from_torchvision(self, spec: str) -> Runnable:
        origin = self._origin(torchvision_detectors.card_keys(spec, self.card.arguments, self._weights))
        loaded = torchvision_detectors.build(spec, self._folder, origin.card.arguments, self._weights)
        return self._with_weights(loaded, origin)

    def from_factory(self, spec: str) -> Runnable:
        return self._with_weights(factories.build(spec, self._folder, self.card.arguments), self._origin({}))

    def _with_weights(self, loaded: Loaded, origin: Origin) -> Runnable:
        if self._weights:
            load_weights(loaded.module, self._weights)
        else:
            factories.warn_if_untrained(loaded.module, self.name)
        return self._placed(partial(networks.TorchDetector, loaded), origin)


def load_detector(recipe: Recipe) -> Detector:
    """The recipe's detector, in the format that its card's `model` names."""
    loader = _Loader(recipe)
    spec = loader.card.model
    if spec is None:
        return loader.from_module()
    if (file := predictions_path(spec)) is not None:
        return loader.from_predictions(file)
    if spec.lower().endswith(".onnx"):
        return loader.from_onnx(spec)
    if repository := hub_name(spec):
        return loader.from_hub(repository)
    if ":" not in Path(spec).name:
        refuse_other_format(spec)
        raise InputError(
            f"{loader.name}: {spec} is not a detector that can be read. Give an .onnx file, hf:ORG/NAME, "
            f"FILE.py:FACTORY, {TORCHVISION}:NAME or predictions:FILE. Export an Ultralytics .pt file to ONNX first."
        )
    if spec.startswith(TORCHVISION):
        return loader.from_torchvision(spec)
    return loader.from_factory(spec)
