"""The one effort budget. An algorithm asks for inputs or passes, and whatever is cut is recorded for the verdict."""

import math
from dataclasses import dataclass, replace

from torch import nn

from sorespot.core import notices
from sorespot.core.medium import medium_of
from sorespot.core.model.encoder import Encoder

_VALUES_A_SECOND = {"cpu": 5e8, "other": 1e10}
"""Of activations, on two cores and on a GPU. Seconds are nominal: judged by size and never timed, so results repeat."""
LARGE_PASS_VALUES = 1_500_000
"""The activations of one input, above which a model is large. It goes by size, so a GPU gives the same results."""


@dataclass(frozen=True)
class Budget:
    input_values: int
    pass_values: int
    values_a_second: float

    @classmethod
    def of(cls, encoder: Encoder) -> "Budget":
        inputs = math.prod(medium_of(encoder.card).shape)
        inside = sum(math.prod(layer.shape) for layer in encoder.layers)
        # A recurrent layer shows few of the values that it computes, and uses all its weights at every step.
        recurrent = (part for part in encoder.module.modules() if isinstance(part, nn.RNNBase))
        steps = max((layer.positions for layer in encoder.layers if layer.kind == "recurrent"), default=0)
        inside += steps * sum(weights.numel() for part in recurrent for weights in part.parameters()) // 200
        speed = _VALUES_A_SECOND.get(encoder.device.type, _VALUES_A_SECOND["other"])
        return cls(math.prod(encoder.medium.shape), inside + 4 * inputs if inside else 100 * inputs, speed)

    @property
    def is_large(self) -> bool:
        """Whether hundreds of passes for each input cost too much, so that algorithms take their leaner form."""
        return self.pass_values > LARGE_PASS_VALUES

    @property
    def on_a_cpu(self) -> "Budget":
        """For choosing a method: a faster device only affords more of the same one."""
        return replace(self, values_a_second=_VALUES_A_SECOND["cpu"])

    def passes(self, seconds: float) -> int:
        """For sizing work that is then done in full."""
        return max(1, int(seconds * self.values_a_second / self.pass_values))

    def inputs(
        self,
        check: str,
        wanted: int,
        seconds: float | None = None,
        *,
        each: int = 1,
        least: int = 16,
        megabytes: float = math.inf,
    ) -> int:
        """How many of the `wanted` inputs fit in that time, at `each` passes for one, and in that memory together."""
        in_time = wanted if seconds is None else self.passes(seconds) // each
        return self.cut(check, wanted, max(least, int(min(in_time, megabytes * 2**18 / self.input_values))))

    def cut(self, check: str, wanted: int, allowed: int) -> int:
        if allowed < wanted:
            notices.skip(check, f"for a model of this size, it used {allowed:,} of {wanted:,} inputs")
        return min(wanted, allowed)

    def allows(self, check: str, passes: int, seconds: float, effort: float) -> bool:
        """For work that is worth doing only in full."""
        if (needed := passes / self.passes(seconds)) > effort:
            notices.skip(check, f"it is slow for a model of this size; run diagnose with --effort {math.ceil(needed)}")
        return needed <= effort
