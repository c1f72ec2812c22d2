"""Hugging Face's detectors, with their own processors before and after."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image

from sorespot.core import store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.exported import Loaded
from sorespot.core.model.huggingface import distinct_names, pretrained, processor_key, without_progress_bars
from sorespot.core.model.user_code import user_code_key
from sorespot.tasks.detection.boxes import Boxes, as_xywh
from sorespot.tasks.detection.models.detector import LEAST_SCORE, Origin, Runnable
from sorespot.tasks.detection.models.networks import weights_of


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
        self._module, self._processor = module.to(origin.device).eval(), processor
        self.weights_fingerprint, self.weight_count = weights_of(module)
        self.weights_fingerprint += store.fingerprint(dict(processor.size), processor.image_mean, processor.image_std)
        self.code_key = user_code_key(Loaded(module)) + processor_key(processor)

    def _size(self) -> dict[str, Any]:
        """A card's size is the shorter side, for a processor that keeps a photo's shape."""
        own, size = dict(self._processor.size), self.card.image.size
        if not size:
            return {}
        if not (shortest := own.get("shortest_edge")):
            return {"size": {"height": size[0], "width": size[1]}}
        longest = own.get("longest_edge") and own["longest_edge"] * min(size) // shortest
        return {"size": {"shortest_edge": min(size)} | ({"longest_edge": longest} if longest else {})}

    @torch.no_grad()
    def _detect(self, pictures: Sequence[Image.Image]) -> list[Boxes | None]:
        """Only pictures of one size share a batch, as padding would change a photo's boxes."""
        found: list[Boxes | None] = []
        for size, group in groupby(pictures, lambda picture: picture.size):
            batch = list(group)
            outputs = self._module(**self._processor(images=batch, return_tensors="pt", **self._size()).to(self.device))
            each = self._processor.post_process_object_detection(outputs, LEAST_SCORE, [size[::-1]] * len(batch))
            for own, logits in zip(each, outputs.logits):
                corners, labels, scores = (np.asarray(own[key].cpu()) for key in ("boxes", "labels", "scores"))
                found.append(None if logits.isnan().all() else Boxes.of(0, labels, as_xywh(corners, "xyxy"), scores))
        return found
