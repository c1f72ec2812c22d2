"""Hugging Face image and audio classifiers, with classes and preprocessing from their configs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.hf_audio import mask_padding
from sorespot.core.model.hf_images import image_keys

_DEFAULT_SECONDS = 4.0
_RIVALS = "Give a classifier that picks one class for each input."


def load(name: str) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the card keys that its configs imply. No code from the repository is run."""
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers):
            return _load(transformers, name)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"{name}: cannot be loaded as an image or audio classifier ({first_line(error)}). Check the name, "
            "and that it has a preprocessor_config.json. A model that needs remote code must be given as a factory."
        ) from error


@contextmanager
def without_progress_bars(transformers: Any) -> Iterator[None]:
    """The switch of transformers also throws the hub's, so both are put back."""
    own, hub = transformers.utils.logging, import_extra("huggingface_hub.utils", "hf")
    with ExitStack() as restore:
        restore.callback(hub.disable_progress_bars if hub.are_progress_bars_disabled() else hub.enable_progress_bars)
        restore.callback(own.enable_progress_bar if own.is_progress_bar_enabled() else own.disable_progress_bar)
        own.disable_progress_bar()
        yield


def _load(transformers: Any, name: str) -> tuple[nn.Module, dict[str, Any]]:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = (config.architectures or [""])[0]
    embeds = f"{name}: is an embedding model ({architecture}), which is not supported yet. {_RIVALS}"
    if architecture.endswith("XVector"):
        raise InputError(embeds)
    if config.problem_type == "regression":
        raise InputError(f'{name}: is a regression model (problem_type = "regression"). {_RIVALS}')
    if config.problem_type == "multi_label_classification" and config.num_labels > 1:
        raise InputError(f"{name}: is a multi-label model (its problem_type), which is not supported yet. {_RIVALS}")
    sees = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    auto = transformers.AutoModelForImageClassification if sees else transformers.AutoModelForAudioClassification
    module, loading = auto.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if untrained := sorted(key for key in loading["missing_keys"] if "masked_spec" not in key):
        if architecture.endswith("Model"):
            raise InputError(embeds)
        raise InputError(f"{name}: has no weights for {untrained[0]}. Give a model that was trained to classify.")
    # One logit tells two classes apart, and the config names only one of them.
    keys: dict[str, Any] = {"classes": distinct_names(config.id2label)} if config.num_labels > 1 else {}
    if sees:
        return module, keys | {"image": image_keys(transformers, name, config)}
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    if module.main_input_name != "input_values" or extractor.feature_size != 1:
        raise InputError(f"{name}: takes spectrograms. Give a factory whose module computes them from a waveform.")
    mask_padding(module, name)
    audio = {"sample_rate": extractor.sampling_rate, "seconds": _DEFAULT_SECONDS, "normalize": extractor.do_normalize}
    return module, keys | {"audio": audio}


def distinct_names(id2label: dict[int, str]) -> list[str]:
    """ImageNet has two classes called "crane"."""
    counts = Counter(id2label.values())
    return [name if counts[name] == 1 else f"{name} ({position})" for position, name in sorted(id2label.items())]
