"""Telling a segmenter from other models, and loading it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from sorespot.core import card as cards
from sorespot.core.data.files import list_files
from sorespot.core.errors import InputError
from sorespot.core.model import Recipe, factories
from sorespot.core.model.devices import CPU, Placement
from sorespot.core.model.exported import Loaded
from sorespot.core.model.loading import existing
from sorespot.core.model.other_formats import refuse_other_format
from sorespot.core.model.weights import load_weights
from sorespot.tasks.segmentation.card import SegmenterCard
from sorespot.tasks.segmentation.models import huggingface
from sorespot.tasks.segmentation.models.networks import Network, OnnxSegmenter, TorchSegmenter
from sorespot.tasks.segmentation.models.recorded import RecordedSegmenter
from sorespot.tasks.segmentation.models.segmenter import Origin, Runnable, Segmenter
from sorespot.tasks.whole_photos.graphs import PhotoGraph
from sorespot.tasks.whole_photos.specs import has_architecture, hub_name, predictions_path

__all__ = ["Runnable", "Segmenter", "is_segmenter", "load_segmenter"]

_LIBRARIES = ("torchvision.models.segmentation", "segmentation_models_pytorch")
_HUB_ENDING = "ForSemanticSegmentation"


def _holds_masks(path: Path) -> bool:
    if not path.is_dir():
        return False
    suffixes = [Path(name).suffix.lower() for name in list_files(path, {".png", ".txt", ".json"})]
    return 2 * suffixes.count(".png") > len(suffixes)


def is_segmenter(model: Any, keys: Mapping[str, Any]) -> bool:
    """Without loading it. Any other module needs its task stated."""
    if "ignore" in keys:
        return True
    if not (spec := keys.get("model")):
        return any(kind.__module__.startswith(_LIBRARIES) for kind in type(model).__mro__)
    with suppress(OSError, ValueError, ImportError):  # loading it will say what is wrong
        if (folder := predictions_path(spec)) is not None:
            return _holds_masks(Path(folder).expanduser())
        if spec.lower().endswith(".onnx"):
            return PhotoGraph(Path(spec)).gives_maps
        if name := hub_name(spec):
            return has_architecture(name, _HUB_ENDING)
    return bool(spec.startswith(_LIBRARIES))


def load_segmenter(recipe: Recipe) -> Segmenter:
    """The recipe's segmenter, in the format that its card's `model` names."""
    name, path, keys = recipe.card_keys()
    folder = path.parent if path else recipe.folder

    def origin(implied: Mapping[str, Any]) -> Origin:
        card = cards.validated_as(SegmenterCard, cards.merged(implied, keys | {"task": "segmentation"}), name)
        return Origin(card, name, path, CPU)

    def placed(build: Callable[[Origin], Network], implied: Mapping[str, Any]) -> Network:
        def tried_out(device: str) -> Network:
            network = build(replace(origin(implied), device=device))
            network.try_out()
            return network

        return Placement(name, recipe.device).tried(tried_out)

    card = origin({}).card
    spec = card.model
    if spec is None:
        return placed(partial(TorchSegmenter, Loaded(recipe.model)), _channels_of(recipe.model))
    if (stored := predictions_path(spec)) is not None:
        masks = (folder / Path(stored).expanduser()).absolute()
        keys["model"] = f"predictions:{masks}"
        return RecordedSegmenter(masks, origin({}))
    if spec.lower().endswith(".onnx"):
        graph = PhotoGraph(existing(spec))
        return placed(partial(OnnxSegmenter, graph), {"image": graph.image_keys(name)})
    loaded, implied = _module_of(spec, card, folder, name)
    return placed(partial(TorchSegmenter, loaded), implied or _channels_of(loaded.module))


def _channels_of(module: nn.Module) -> dict[str, Any]:
    """The keys for a network whose first convolution takes grey pictures."""
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    return {"image": {"channels": 1}} if first and first.in_channels == 1 else {}


def _module_of(spec: str, card: SegmenterCard, folder: Path, name: str) -> tuple[Loaded, Mapping[str, Any]]:
    """With its weights, and the keys that its files imply."""
    implied: Mapping[str, Any] = {}
    if repository := hub_name(spec):
        module, implied = huggingface.load(repository)
        loaded = Loaded(module)
    elif ":" in Path(spec).name:
        loaded = factories.build(spec, folder, _without_downloads(spec, card))
    else:
        refuse_other_format(spec)
        raise InputError(
            f"{name}: {spec} is not a segmenter that can be read. Give an .onnx file, hf:ORG/NAME, FILE.py:FACTORY, "
            "MODULE:FACTORY or predictions:FOLDER."
        )
    if card.weights:
        load_weights(loaded.module, Path(card.weights))
    elif not repository:
        factories.warn_if_untrained(loaded.module, name)
    return loaded, implied


def _without_downloads(spec: str, card: SegmenterCard) -> dict[str, Any]:
    """The factory's arguments. These libraries would fetch a backbone, only for the user's weights to replace it."""
    if not card.weights or not spec.startswith(_LIBRARIES):
        return card.arguments
    return {"weights_backbone" if spec.startswith("torchvision") else "encoder_weights": None} | card.arguments
