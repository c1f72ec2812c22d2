"""From a card, a spec or a module to a `Detector`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sorespot.core import card as cards
from sorespot.core import notices
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe, factories
from sorespot.core.model.exported import Loaded
from sorespot.core.model.loading import chosen_device, existing
from sorespot.core.model.onnx_encoder import read_graph
from sorespot.core.model.weights import load_weights
from sorespot.tasks.detection.card import DetectorCard
from sorespot.tasks.detection.models import huggingface, networks
from sorespot.tasks.detection.models.detector import Detector, Origin
from sorespot.tasks.detection.models.formats import TORCHVISION, hub_name, predictions_path
from sorespot.tasks.detection.models.recorded import RecordedDetector


def load_detector(recipe: Recipe) -> Detector:
    name, path, keys = recipe.card_keys()
    keys, folder = keys | {"task": "detection"}, path.parent if path else recipe.folder

    def origin(implied: Mapping[str, Any]) -> Origin:
        card = cards.validated_as(DetectorCard, cards.merged(implied, keys), name)
        return Origin(card, name, path, chosen_device(recipe.device), recipe.batch_size)

    card = origin({}).card
    spec, weights = card.model, Path(card.weights) if card.weights else None
    if spec is None:
        return networks.TorchDetector(Loaded(recipe.model), origin({}))
    if (file := predictions_path(spec)) is not None:
        keys["model"] = f"predictions:{(stored := (folder / Path(file).expanduser()).absolute())}"
        return RecordedDetector(stored, origin({}))
    if spec.lower().endswith(".onnx"):
        graph = read_graph(existing(spec))
        return networks.OnnxDetector(graph, origin(networks.onnx_keys(graph, name)))
    if repository := hub_name(spec):
        module, processor, implied = huggingface.load(repository)
        if weights:
            load_weights(module, weights)
        return huggingface.HubDetector(module, processor, origin(implied))
    if ":" not in Path(spec).name:
        raise InputError(
            f"{name}: {spec} is not a detector that can be read. Give an .onnx file, hf:ORG/NAME, FILE.py:FACTORY, "
            f"{TORCHVISION}:NAME or predictions:FILE. Export an Ultralytics .pt file to ONNX first."
        )
    whole = origin(networks.torchvision_keys(spec, card.arguments, weights) if spec.startswith(TORCHVISION) else {})
    loaded = factories.build(spec, folder, whole.card.arguments)
    if weights:
        load_weights(loaded.module, weights)
    elif not card.arguments.get("weights"):
        notices.warn(f"{name}: no weights are given, so the model is as its factory left it.")
    return networks.TorchDetector(loaded, whole)
