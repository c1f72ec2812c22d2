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
_RECURRENT_WEIGHTS_A_VALUE = 200  # so many uses of a weight count as one activation
_VALUES_FOR_AN_INPUT_VALUE = 4
_VALUES_IF_HIDDEN = 100  # the same, where no layer can be seen
_VALUES_A_MEGABYTE = 2**18  # of float32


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
        recurrent_weights = sum(weights.numel() for part in recurrent for weights in part.parameters())
        inside += steps * recurrent_weights // _RECURRENT_WEIGHTS_A_VALUE
        pass_values = inside + _VALUES_FOR_AN_INPUT_VALUE * inputs if inside else _VALUES_IF_HIDDEN * inputs
        speed = _VALUES_A_SECOND.get(encoder.device.type, _VALUES_A_SECOND["other"])
        return cls(math.prod(encoder.medium.shape), pass_values, speed)

    @property
    def is_large(self) -> bool:
        """Whether hundreds of passes for each input cost too much, so that algorithms take their leaner form."""
        return self.pass_values > LARGE_PASS_VALUES

    @property
    def on_a_cpu(self) -> "Budget":
        """The budget on a CPU, by which a method is chosen: a faster device only affords more of the same one."""
        return replace(self, values_a_second=_VALUES_A_SECOND["cpu"])

    def passes(self, seconds: float) -> int:
        """How many inputs can be run in that time. It sizes work that is then done in full."""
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
        in_memory = megabytes * _VALUES_A_MEGABYTE / self.input_values
        return self.cut(check, wanted, max(least, int(min(in_time, in_memory))))

    def cut(self, check: str, wanted: int, allowed: int) -> int:
        if allowed < wanted:
            notices.skip(check, f"for a model of this size, it used {allowed:,} of {wanted:,} inputs")
        return min(wanted, allowed)

    def allows(self, check: str, passes: int, seconds: float, effort: float) -> bool:
        """Whether the passes fit in `effort` times the `seconds`. It is for work that is worth doing only in full."""
        needed = passes / self.passes(seconds)
        if needed > effort:
            notices.skip(check, f"it is slow for a model of this size; run diagnose with --effort {math.ceil(needed)}")
        return needed <= effort
