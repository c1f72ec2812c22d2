"""Hugging Face's detectors, with their own processors before and after."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image

from sorespot.core import notices, store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.devices import on_device
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names, pretrained, processor_key, without_progress_bars
from sorespot.core.model.user_code import user_code_key
from sorespot.tasks.detection.boxes import Boxes, as_xywh
from sorespot.tasks.detection.models.detector import LEAST_SCORE, Origin, Runnable
from sorespot.tasks.whole_photos.networks import weights_of

_PADDINGS = ("seen", "masked", "ignored")
"""Ways to train with a `pad_size`, which no checkpoint records.

With "seen" the model gets no mask, and its boxes are shares of the padded frame, as in Hugging Face's recipe. With
"masked" it gets the mask too. With "ignored" it gets the mask, and its boxes are shares of the photo, as DETR's were.
"""
_BLIND_TO_MASKS = ("yolos", "rt_detr", "d_fine", "deim")


def load(name: str) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its processor and its classes. No code from the repository is run."""
    transformers = import_extra("transformers", "hf")
    try:
        with without_progress_bars(transformers):
            module, loading = pretrained(transformers.AutoModelForObjectDetection, name)
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        cure = 'Run: pip install ".[timm]"' if isinstance(error, ImportError) else "Check the name."
        raise InputError(f"{name}: cannot be loaded as a detector ({first_line(error)}). {cure}") from error
    if untrained := sorted(key for key in loading["missing_keys"] if "num_batches" not in key):
        raise InputError(f"{name}: has no weights for {untrained[0]}. Give a model that was trained to detect.")
    numbered = {at: module.config.id2label.get(at, "N/A") for at in range(max(module.config.id2label) + 1)}
    return module, processor, {"classes": distinct_names(numbered)}


class HubDetector(Runnable):
    prepares_its_input = True

    def __init__(self, module: Any, processor: Any, origin: Origin) -> None:
        super().__init__(origin)
        if own := sorted(self.card.image.model_fields_set - {"size", "channel_order"}):
            raise InputError(f"{self.name}: its own processor prepares a photo, so it takes no {own[0]}. Remove it.")
        self._module = on_device(module, self.device).eval()
        self._processor = processor
        self.weights_fingerprint, self.weight_count = weights_of(module)
        self.weights_fingerprint += store.fingerprint(dict(processor.size), processor.image_mean, processor.image_std)
        self.code_key = user_code_key(Loaded(module)) + processor_key(processor)
        self._is_padded = bool(getattr(processor, "pad_size", None) and processor.do_pad)
        self._reads_mask = self._is_padded and not module.config.model_type.startswith(_BLIND_TO_MASKS)
        if self._padding not in _PADDINGS:
            raise InputError(f'{self.name}: its padding is "{self._padding}". Give one of {", ".join(_PADDINGS)}.')
        if self._reads_mask and "padding" not in self.card.arguments:
            notices.skip(
                "the mask of its padding",
                "the model is taken to be trained without one, as in Hugging Face's recipe. `sorespot check` tries "
                'the other ways; padding = "seen" under [arguments] confirms this one',
            )

    @property
    def _padding(self) -> str:
        return str(self.card.arguments.get("padding", "seen"))

    @property
    def fingerprint(self) -> str:
        """A padding that is ignored adds nothing to it."""
        has_frame = self._is_padded and self._padding != "ignored"
        return store.fingerprint(super().fingerprint, self._padding) if has_frame else super().fingerprint

    def other_arguments(self) -> list[dict[str, Any]]:
        return [{"padding": one} for one in _PADDINGS if self._reads_mask and one != self._padding]

    def _size(self) -> dict[str, Any]:
        """The processor's keys for a card's size. That is the shorter side, where the processor's own is."""
        size = self.card.image.size
        if not size:
            return {}
        own = dict(self._processor.size)
        frame = dict(getattr(self._processor, "pad_size", None) or {})
        if not (shortest := own.get("shortest_edge")):
            sides = {"height": size[0], "width": size[1]}
            bounds = {"max_height": size[0], "max_width": size[1]}
            return {"size": bounds if own.get("max_height") else sides} | ({"pad_size": sides} if frame else {})
        keys = {"size": {"shortest_edge": min(size)}}
        if longest := own.get("longest_edge"):
            keys["size"]["longest_edge"] = longest * min(size) // shortest
        if frame:
            keys["pad_size"] = {side: math.ceil(frame[side] * min(size) / shortest) for side in ("height", "width")}
        return keys

    @torch.no_grad()
    def _detect(self, pictures: Sequence[Image.Image]) -> list[Boxes | None]:
        """Only pictures of one size share a batch, as padding would change a photo's boxes."""
        found: list[Boxes | None] = []
        for size, group in groupby(pictures, lambda picture: picture.size):
            batch = list(group)
            inputs = self._processor(images=batch, return_tensors="pt", **self._size())
            frame = _frame(size, None if self._padding == "ignored" else inputs.get("pixel_mask"))
            if self._is_padded and self._padding == "seen":
                inputs.pop("pixel_mask", None)
            outputs = self._module(**inputs.to(self.device))
            each = self._processor.post_process_object_detection(outputs, LEAST_SCORE, [frame] * len(batch))
            for own, logits in zip(each, outputs.logits):
                corners, labels, scores = (np.asarray(own[key].cpu()) for key in ("boxes", "labels", "scores"))
                found.append(None if logits.isnan().all() else Boxes.of(0, labels, as_xywh(corners, "xyxy"), scores))
        return found


def _frame(size: tuple[int, int], masks: torch.Tensor | None) -> tuple[float, float]:
    """The padded input's height and width, in the picture's pixels. The picture lies in its top left corner."""
    width, height = size
    if masks is None:
        return height, width
    rows = masks[0].any(1)
    columns = masks[0].any(0)
    return height * len(rows) / int(rows.sum()), width * len(columns) / int(columns.sum())
