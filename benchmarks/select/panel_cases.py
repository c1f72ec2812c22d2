"""A pair of the photo panel as the ranker meets it: as it is, or with something spoilt."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.select import panel
from benchmarks.support import panel_features as features
from benchmarks.support.panel_photos import photos
from sorespot.core.data.classes import Classes
from sorespot.features.select import views
from sorespot.features.select.one_pass import Pass
from sorespot.features.select.opinions import Opinion
from sorespot.features.select.ranker import Stack
from sorespot.tasks.classification.head import ClassHead

AUTO = ("SigLIP", "DINOv2")


@dataclass(frozen=True)
class Case:
    folders: object
    pair: panel.Pair
    has_reference: bool = True
    spoilt: str = ""
    """ "shuffled" or "numbers" for the classes' names, "noise" for the encoders, or "astray" for the model's field."""

    @property
    def data(self):
        return photos(self.folders, self.pair.data)

    @property
    def pool(self):
        return panel.rows_of(self.folders, self.pair).pool

    @property
    def reference(self):
        return panel.rows_of(self.folders, self.pair).reference[: None if self.has_reference else 0]

    def outputs(self, view=None):
        """On the pool. Astray, each photo's are mixed with another's, as if the model went by the background."""
        own = panel.outputs(self.folders, self.pair, self.pool, view)
        if self.spoilt != "astray":
            return own
        generator = torch.Generator().manual_seed(0)
        share = torch.rand(len(self.pool), 1, generator=generator)
        other = torch.randperm(len(self.pool), generator=generator)
        length = ((1 - share).square() + share.square()).sqrt()
        return tuple(table.lerp(table[other], share) / length for table in own)

    @property
    def is_wrong(self):
        return self.outputs()[0].argmax(1).numpy() != self.data.y[self.pool]

    def opinion(self, encoder, rows):
        table = features.embeddings(self.folders, encoder, self.pair.data)
        generator = torch.Generator().manual_seed(0)
        if self.spoilt == "noise":
            table = F.normalize(torch.randn(table.shape, generator=generator), dim=1)
        if encoder != "SigLIP":
            return Opinion(table[rows])
        texts = features.class_texts(self.folders, self.pair.data, self.spoilt == "numbers")
        if self.spoilt == "shuffled":
            texts = texts[torch.randperm(len(texts), generator=generator)]
        return Opinion(table[rows], table[rows] @ texts.T)

    @property
    def head(self):
        return ClassHead(Classes(self.data.names.tolist()))

    def _viewed(self, view, places):
        logits, embedding = self.outputs(view)
        return logits[places], views.movement(self.outputs()[1][places], embedding[places])

    def stack(self, encoders=(), wants_all=False):
        """The product's, at a budget of 10%."""
        known = panel.outputs(self.folders, self.pair, self.reference) if self.has_reference else (torch.zeros(0),) * 2
        logits, embedding = map(torch.cat, zip(self.outputs(), known))
        rows = np.concatenate([self.pool, self.reference])
        further = [self.opinion(name, rows).embedding for name in encoders if name != "SigLIP"]
        seen = Pass(self.pool, self.reference, logits, [embedding, *further], self.data.y[self.reference])
        stack = Stack(seen.evidence(self.head, torch.device("cpu")))
        needed = len(self.pool) // 10
        stack = stack.with_views(list(features.MEDIUM.views), self._viewed, needed)

        def show(pool_places, reference_places):
            shown = np.concatenate([self.pool[pool_places], self.reference[reference_places]])
            return [self.opinion(name, shown) for name in encoders]

        return stack.with_encoders(show, needed, wants_all) if encoders else stack


def at_a_tenth(order, is_wrong):
    return float(is_wrong[order[: len(order) // 10]].mean())
