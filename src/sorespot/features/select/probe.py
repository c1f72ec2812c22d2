"""The second opinion: an MLP probe, which learns what the model's own neurons mean when inputs change."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sorespot.core.data.examples import Examples
from sorespot.core.model.head import Head
from sorespot.core.neural.probes import centre_and_spread
from sorespot.core.store import Records

_HIDDEN = 256  # neurons
BATCH_SIZE = 256
_DROPOUT = 0.1
_DROPOUT_MASKS = 16  # drawn once, and used in turn
_LEARNING_RATE = 3e-3
_WARM_UP = 0.15  # of the steps
_WEIGHT_DECAY = 0.05
_SMOOTHING = 1e-6  # keeps the gradients of sure examples out of the denormal range, where CPUs crawl
_SAMPLED_ROWS = 8192  # that set each feature's centre and spread
_MODEL_WEIGHT = 0.5  # of the model's own logits in the probe's
_SOFTENING = 0.7  # the probe is overconfident on new inputs


@dataclass(frozen=True)
class MlpProbe:
    """Its logits are a correction to a softened copy of the model's, which are the last features."""

    centre: Tensor
    spread: Tensor
    inner: Tensor
    inner_bias: Tensor
    outer: Tensor
    outer_bias: Tensor

    @classmethod
    def untaught(cls, features: Tensor, classes: int, seed: int) -> "MlpProbe":
        sample = features[:: max(1, len(features) // _SAMPLED_ROWS)].float()
        inner = torch.randn(sample.shape[1], _HIDDEN, generator=torch.Generator().manual_seed(seed))
        return cls(
            *centre_and_spread(sample),
            inner.to(sample.device) * (3 * len(inner)) ** -0.5,
            sample.new_zeros(_HIDDEN),
            sample.new_zeros(_HIDDEN, classes),
            sample.new_zeros(classes),
        )

    def hidden(self, features: Tensor) -> Tensor:
        return torch.addmm(self.inner_bias, (features - self.centre).div_(self.spread), self.inner).relu()

    def logits(self, features: Tensor, hidden: Tensor) -> Tensor:
        return torch.addmm(self.outer_bias, hidden, self.outer) + _MODEL_WEIGHT * features[:, -len(self.outer_bias) :]

    def belief(self, head: Head, features: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities, softened since it is overconfident on new inputs, and its hidden neurons."""
        # Scaling the weights costs less than scaling a large batch.
        inner = self.inner / self.spread[:, None]
        hidden = torch.addmm(self.inner_bias - self.centre @ inner, features, inner).relu_()
        return head.probabilities(_SOFTENING * self.logits(features, hidden)), hidden

    def taught(self, head: Head, examples: Examples, steps: int, seed: int) -> "MlpProbe":
        """A copy that is trained on for so many steps."""
        names = ("inner", "inner_bias", "outer", "outer_bias")
        weights = {name: getattr(self, name).clone().requires_grad_() for name in names}
        student = replace(self, **weights)
        generator = torch.Generator().manual_seed(seed)
        optimiser = torch.optim.AdamW(list(weights.values()), weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=steps, pct_start=_WARM_UP)
        count = len(examples.y)
        device = examples.y.device
        epochs = steps * BATCH_SIZE // count + 1
        order = torch.cat([torch.randperm(count, generator=generator) for _ in range(epochs)])
        is_kept = torch.rand(_DROPOUT_MASKS, BATCH_SIZE, _HIDDEN, generator=generator) > _DROPOUT
        masks = (is_kept / (1 - _DROPOUT)).to(device)
        with torch.enable_grad():
            for step, rows in enumerate(order.to(device).split(BATCH_SIZE)[:steps]):
                features = examples.x.index_select(0, rows).float()
                logits = student.logits(features, student.hidden(features) * masks[step % len(masks)])
                optimiser.zero_grad()
                target = head.certainty(examples.y[rows]) * (1 - _SMOOTHING) + _SMOOTHING / logits.shape[1]
                head.loss(logits, target).mean().backward()
                optimiser.step()
                schedule.step()
        return replace(self, **{name: values.detach() for name, values in weights.items()})

    def to(self, device: torch.device) -> "MlpProbe":
        return MlpProbe(**{name: values.to(device) for name, values in vars(self).items()})

    def records(self) -> Records:
        return {name: values.cpu().numpy() for name, values in vars(self).items()}

    @classmethod
    def of(cls, records: Records) -> "MlpProbe":
        return cls(
            **{name: torch.from_numpy(values) for name, values in records.items() if name in cls.__annotations__}
        )
