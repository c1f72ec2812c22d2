"""Hugging Face image and audio models, with their task, classes and preprocessing from their configs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sorespot.core import store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model import towers
from sorespot.core.model.hf_audio import audio_keys
from sorespot.core.model.hf_images import image_keys


def load(name: str, embeds: bool = False, classes: Sequence[str] = ()) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the card keys that its configs imply. No code from the repository is run.

    With `embeds`, an image classifier is loaded without its head. Without it, CLIP and SigLIP tell `classes` apart.
    """
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers):
            with without_remarks(transformers):
                config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
                if classes and not embeds and _is_two_towers(config):
                    return _zero_shot(transformers, name, classes)
            return _load(transformers, name, config, embeds)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"{name}: cannot be loaded as an image or audio model ({first_line(error)}). Check the name, "
            "and that it has a preprocessor_config.json. A model that needs remote code must be given as a factory."
        ) from error


@contextmanager
def without_progress_bars(transformers: Any) -> Iterator[None]:
    """The switch of transformers also throws the hub's, so both are put back."""
    own = transformers.utils.logging
    hub = import_extra("huggingface_hub.utils", "hf")
    with ExitStack() as restore:
        restore.callback(hub.disable_progress_bars if hub.are_progress_bars_disabled() else hub.enable_progress_bars)
        restore.callback(own.enable_progress_bar if own.is_progress_bar_enabled() else own.disable_progress_bar)
        own.disable_progress_bar()
        yield


@contextmanager
def without_remarks(transformers: Any) -> Iterator[None]:
    """It would list the heads that an encoder does without, and the special tokens that a config gets wrong."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def processor_key(processor: Any) -> str:
    """Of a processor's kind and all its settings. It is for the cache, and is never stored."""
    return store.fingerprint(type(processor).__name__, processor.to_json_string())


class ImageTower(nn.Module):
    """Of CLIP and its like."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Any:
        return self.network.get_image_features(pixel_values=pixels)


def pretrained(auto: Any, name: str) -> tuple[Any, dict[str, Any]]:
    """In single precision, however it was saved, and without a masked autoencoder's masks. With what was missing."""
    module, loading = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32)
    if module.config.model_type == "vit_mae":
        module.config.mask_ratio = 0.0
        module.register_forward_pre_hook(_unshuffled, with_kwargs=True)
    return module, loading


def _unshuffled(module: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> tuple[tuple[Tensor], dict[str, Any]]:
    order = torch.arange(module.embeddings.patch_embeddings.num_patches, device=args[0].device)
    return args, kwargs | {"noise": order.expand(len(args[0]), -1)}


def _pooled(module: Any, args: Any, output: Any) -> Any:
    """For tokens without a pooler. Without a class token too, as in I-JEPA, the first is only the top left patch."""
    states = output.get("last_hidden_state")
    if states is None or states.ndim != 3 or output.get("pooler_output") is not None:
        return output
    has_class_token = any("cls_token" in name or "class_embed" in name for name, _ in module.named_parameters())
    return {"pooler_output": states[:, 0] if has_class_token else states.mean(1)}


def _is_two_towers(config: Any) -> bool:
    """Not a classifier that was trained on top of one of them."""
    is_bare = all(kind.endswith("Model") for kind in config.architectures or ())
    return is_bare and towers.has_text_tower(config.to_dict())


def _refuse_untrained(name: str, untrained: Sequence[str]) -> None:
    if untrained:
        raise InputError(f"{name}: has no weights for {untrained[0]}. Give a model that was trained for its task.")


def _zero_shot(transformers: Any, name: str, classes: Sequence[str]) -> tuple[nn.Module, dict[str, Any]]:
    network, loading = pretrained(transformers.AutoModel, name)
    _refuse_untrained(name, sorted(loading["missing_keys"]))
    image = image_keys(transformers, name, network.config)
    return towers.zero_shot(transformers, name, network, classes), {"image": image, "output": "logits"}


def _load(transformers: Any, name: str, config: Any, embeds: bool) -> tuple[nn.Module, dict[str, Any]]:
    architecture = (config.architectures or [""])[0]
    sees = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    keys: dict[str, Any] = {"task": "verification"}
    if architecture.endswith("XVector"):
        auto = transformers.AutoModelForAudioXVector
    elif architecture.endswith("WithProjection"):
        auto = getattr(transformers, architecture, transformers.AutoModel)
        sees = True
    elif embeds or architecture.endswith(("Model", "ForPreTraining")):
        if type(config) in transformers.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING:
            raise InputError(
                f"{name}: {architecture} gives no embedding of a whole clip. Give an x-vector model, "
                "or a factory whose module pools its frames."
            )
        auto = transformers.AutoModel
        sees = True
    else:
        auto = transformers.AutoModelForImageClassification if sees else transformers.AutoModelForAudioClassification
        keys = _classifier_keys(config, name)
    module, loading = pretrained(auto, name)
    untrained = sorted(key for key in loading["missing_keys"] if "masked_spec" not in key)
    if auto is transformers.AutoModel and untrained and all(key.startswith("pooler.") for key in untrained):
        # its class token is the embedding
        module.pooler = None
        untrained = []
    _refuse_untrained(name, untrained)
    if not sees:
        return module, keys | audio_keys(transformers, name, module)
    if auto is transformers.AutoModel:
        module.register_forward_hook(_pooled)
    has_towers = hasattr(module, "get_image_features") and "task" in keys
    if not has_towers and module.main_input_name != "pixel_values":
        raise InputError(f"{name}: {architecture} takes neither images nor sound. Give a model that does.")
    return ImageTower(module).eval() if has_towers else module, keys | {"image": image_keys(transformers, name, config)}


def _classifier_keys(config: Any, name: str) -> dict[str, Any]:
    if config.problem_type == "regression":
        raise InputError(f'{name}: is a regression model (problem_type = "regression"). Give a classifier.')
    if config.num_labels == 1:  # one logit tells two classes apart, and the config names only one of them
        return {}
    task = {"task": "multi-label"} if config.problem_type == "multi_label_classification" else {}
    return task | {"classes": distinct_names(config.id2label)}


def distinct_names(id2label: dict[int, str]) -> list[str]:
    """ImageNet has two classes called "crane"."""
    counts = Counter(id2label.values())
    return [name if counts[name] == 1 else f"{name} ({position})" for position, name in sorted(id2label.items())]
