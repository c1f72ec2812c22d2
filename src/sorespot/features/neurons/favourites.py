"""What a neuron looks for: the inputs that raise it most, cropped to where they do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sorespot.core.concepts.crops import crop
from sorespot.core.model.layers import Layer
from sorespot.core.runs.report import Tile
from sorespot.features.neurons.survey import Survey

_MOST_INPUTS = 500
_TILES = 7


@dataclass(frozen=True)
class Site:
    """Where a neuron is in the network."""

    layer: Layer
    channel: int
    place: int | None = None
    """Among the layer's positions. None where the neuron is the whole channel."""

    def peaks(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For each input, the neuron's highest value and the place of that."""
        own = values[:, self.channel].reshape(len(values), -1).float().cpu()
        if self.place is None:
            return own.amax(1), own.argmax(1)
        return own[:, self.place], torch.full((len(own),), self.place)


@dataclass(frozen=True)
class Favourites:
    """One pass serves all the `sites`, and it is made only once a picture is asked for."""

    survey: Survey
    sites: Sequence[Site]

    @cached_property
    def _peaks(self) -> tuple[np.ndarray, Tensor, Tensor]:
        """The rows that were read; and the heights and the places of the peaks, each (sites, rows)."""
        survey = self.survey
        subject = survey.runner.subject
        layers = list(dict.fromkeys(site.layer for site in self.sites))
        sample = survey.runner.sample(survey.source, _MOST_INPUTS, "favourites", survey.rows)
        rows = []
        heights = []
        places = []
        for seen in survey.runner.read(survey.source, sample).batches(subject.encoder.batch_size):
            values = dict(zip(layers, subject.trace(seen.x, layers).values))
            peaks = [site.peaks(values[site.layer]) for site in self.sites]
            rows.append(seen.rows)
            heights.append(torch.stack([height for height, _ in peaks]))
            places.append(torch.stack([place for _, place in peaks]))
        return np.concatenate(rows), torch.cat(heights, 1), torch.cat(places, 1)

    def tiles(self, number: int) -> Iterator[Tile]:
        """Of the site with that number. A neuron that has no place in a picture shows whole inputs."""
        source = self.survey.source
        grid = self.sites[number].layer.shape[1:]
        rows, heights, places = self._peaks
        for best in heights[number].argsort(descending=True, stable=True)[:_TILES].tolist():
            x = source.read(rows[[best]]).x[0]
            if x.ndim == 3 and len(grid) == 2 and min(grid) > 1:
                x = crop(x, int(places[number, best]), grid)
            caption = f"value {heights[number, best]:.3g}"
            yield Tile([("", source.medium.preview(x))], caption, f"id {source.ids[rows[best]]}")
