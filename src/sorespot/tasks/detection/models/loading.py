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
from sorespot.tasks.detection.models.formats import TORCHVISION, hub_name, predictions_path
from sorespot.tasks.detection.models.graphs import DetectorGraph
from sorespot.tasks.detection.models.recorded import RecordedDetector


def load_detector(recipe: Recipe) -> Detector:
    name, path, keys = recipe.card_keys()
    keys = keys | {"task": "detection"}
    folder = path.parent if path else recipe.folder

    def origin(implied: Mapping[str, Any]) -> Origin:
        card = cards.validated_as(DetectorCard, cards.merged(implied, keys), name)
        return Origin(card, name, path, CPU, recipe.batch_size)

    def placed(build: Callable[[Origin], Runnable], whole: Origin) -> Runnable:
        placement = Placement(name, recipe.device)
        return placement.tried(lambda device: build(replace(whole, device=device)), Runnable.try_out)

    card = origin({}).card
    spec = card.model
    weights = Path(card.weights) if card.weights else None
    if spec is None:
        return placed(partial(networks.TorchDetector, Loaded(recipe.model)), origin({}))
    if (file := predictions_path(spec)) is not None:
        keys["model"] = f"predictions:{(stored := (folder / Path(file).expanduser()).absolute())}"
        return RecordedDetector(stored, origin({}))
    if spec.lower().endswith(".onnx"):
        graph = DetectorGraph(existing(spec))
        return placed(partial(networks.OnnxDetector, graph), origin(graph.card_keys(name)))
    if repository := hub_name(spec):
        module, processor, implied = huggingface.load(repository)
        if weights:
            load_weights(module, weights)
        return placed(partial(huggingface.HubDetector, module, processor), origin(implied))
    if ":" not in Path(spec).name:
        refuse_other_format(spec)
        raise InputError(
            f"{name}: {spec} is not a detector that can be read. Give an .onnx file, hf:ORG/NAME, FILE.py:FACTORY, "
            f"{TORCHVISION}:NAME or predictions:FILE. Export an Ultralytics .pt file to ONNX first."
        )
    if spec.startswith(TORCHVISION):
        whole = origin(torchvision_detectors.card_keys(spec, card.arguments, weights))
        loaded = torchvision_detectors.build(spec, folder, whole.card.arguments, weights)
    else:
        whole = origin({})
        loaded = factories.build(spec, folder, card.arguments)
    if weights:
        load_weights(loaded.module, weights)
    else:
        factories.warn_if_untrained(loaded.module, name)
    return placed(partial(networks.TorchDetector, loaded), whole)
