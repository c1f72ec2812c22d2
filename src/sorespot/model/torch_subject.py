"""A `torch.nn.Module` as a subject. The module is left as it was found."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from sorespot import notices, store
from sorespot.errors import InputError, first_line
from sorespot.model.discovery import discover
from sorespot.model.hidden_state import hidden_state
from sorespot.model.layers import Edit, Layer
from sorespot.model.scores import class_scores
from sorespot.model.subject import Origin, Reduce, Subject, Trace
from sorespot.model.taps import Tap, Watcher


class TorchSubject(Subject):
    def __init__(
        self, module: nn.Module, origin: Origin, fixed_batch: int | None = None, untrainable: str | None = None
    ) -> None:
        super().__init__(origin)
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        module = getattr(module, "_orig_mod", module)  # torch.compile would hide the operations
        if any(tensor.device != self.device for tensor in chain(module.parameters(), module.buffers())):
            module = copy.deepcopy(module).to(self.device)
        self.module, self.fixed_batch = module, fixed_batch
        self._in_training = [part for part in module.modules() if getattr(part, "training", False)]
        self._recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
        self._dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        self._channels_last = False
        self._resumable: dict[Layer, bool] = {}
        self._examine()
        if untrainable or not any(True for _ in module.parameters()):
            self.lacks["training"] = untrainable or "it has no parameters"

    def _examine(self) -> None:
        batches = [
            self.medium.probes(size).to(self.device) for size in ([self.fixed_batch] if self.fixed_batch else [3, 2])
        ]
        last = self.card.image is not None and self.card.image.layout == "channels_last"
        try:
            anatomy = discover(self.module, self._run, batches, last)
        except InputError:
            raise
        except Exception as error:
            shape = tuple(self.medium.normalise(batches[0]).shape)
            raise InputError(
                f"{self.name}: the model fails on inputs of shape {shape}: {first_line(error)}. "
                "Check the card's channels, size and layout, or its sample_rate and seconds."
            ) from error
        self.layers, self.embedding, self._squash = anatomy.layers, anatomy.embedding, anatomy.squash
        if isinstance(self.module, torch.jit.ScriptModule):
            self.lacks["neurons"] = "TorchScript hides its layers"
        self._finish(anatomy.scores, anatomy.ending)
        self._probabilities = self._squash is None and (self._probabilities or anatomy.ending == "sigmoid")
        x = batches[0][:2]
        plain = self.logits(x)
        self.random_outputs = not torch.allclose(plain, self.logits(x), atol=1e-4, rtol=1e-3)
        if self.random_outputs:
            notices.warn(f"{self.name} gives random outputs even in eval mode, so results will not repeat.")
        self._try_gradients(x)
        if len(self.medium.shape) == 3 and not last and self.device.type == "cpu" and not self.fixed_batch:
            self._try_channels_last(x, plain)

    def _try_gradients(self, x: Tensor) -> None:
        try:
            with torch.enable_grad():
                point = x[:1].clone().requires_grad_()
                (slope,) = torch.autograd.grad(self.logits(point, grad=True)[:, :2].diff().sum(), point)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            self.lacks["gradients"] = "no gradient flows from its output to its input"
        else:
            if not slope.isfinite().all():
                self.lacks["gradients"] = "its gradients are NaN"
            elif not slope.any():
                self.lacks["gradients"] = "its gradients are zero"

    def _try_channels_last(self, x: Tensor, plain: Tensor) -> None:
        """Convolutions and pooling run faster in this memory layout, but a `.view` may refuse it."""
        self._channels_last = True
        try:
            self._channels_last = torch.allclose(self.logits(x), plain, atol=1e-3, rtol=1e-3)
            if self.can("gradients"):
                self.gradient(x[:1], lambda logits, _: logits[:, 0])
        except RuntimeError:
            self._channels_last = False

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        # The flags are set directly, since an exported module refuses .eval().
        for part in self._in_training:
            part.training = False
        # cuDNN has no backward pass for a recurrent layer in eval mode.
        cudnn = not (self._recurrent and torch.is_grad_enabled())
        # Full precision, so that a test found on a GPU still fails on a CPU.
        exact = partial(torch.backends.cudnn.flags, cudnn, benchmark=False, deterministic=True, allow_tf32=False)
        try:
            with exact() if self.device.type == "cuda" else nullcontext():
                yield
        finally:
            for part in self._in_training:
                part.training = True

    def _run(self, x: Tensor, count: int | None = None) -> Tensor:
        ready = self.medium.normalise(x)
        # Always a copy: some models change their input in place.
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        ready = torch.empty_like(ready, dtype=self._dtype, memory_format=layout).copy_(ready)
        with self._evaluating():
            output = self.module(ready)
        return class_scores(output, count or len(x), len(self.card.classes or ()), self.name)

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Trace:
        if not read and not edits and self._squash is None:
            return Trace(self._run(x), [])
        seen: dict[Layer, Tensor] = {}
        edit_of = {edit.layer: edit for edit in edits}

        def tap_for(layer: Layer) -> Tap:
            def tap(_: str, given: Tensor, result: Tensor) -> Tensor:
                values = layer.canonical(given if layer.kind == "embedding" else result)
                if edit := edit_of.get(layer):
                    edited = values + edit.add if edit.keep is None else values * edit.keep + edit.add
                    values = torch.empty_like(values).copy_(edited)  # the model may rely on the strides
                    result = layer.native(values)
                if layer in read:
                    kept = reduce(values.float()) if reduce else values.float()
                    shared = kept.untyped_storage().data_ptr() == values.untyped_storage().data_ptr()
                    seen[layer] = kept.clone() if shared else kept
                return result

            return tap

        scores = self._watched(x, {layer.call: tap_for(layer) for layer in [*read, *edit_of]}, len(x))
        return Trace(scores, [seen[layer] for layer in read])

    def _watched(self, x: Tensor, taps: dict[int, Tap], count: int) -> Tensor:
        """The `count` rows of scores, from before a final softmax."""
        unsquashed: list[Tensor] = []

        def unsquash(_: str, given: Tensor, result: Tensor) -> Tensor:
            unsquashed.append(given.reshape(count, -1).float().clone())
            return result

        with Watcher(taps if self._squash is None else taps | {self._squash: unsquash}):
            scores = self._run(x, count)
        return unsquashed[0] if unsquashed else scores

    def logits_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        if layer not in self._resumable:
            self._resumable[layer] = self._can_resume_at(layer)
        if not self._resumable[layer]:
            return super().logits_given(x, layer, values, grad)
        with torch.set_grad_enabled(grad):
            return torch.cat([self._resumed(layer, part) for part in values.split(self.batch_size)])

    def _resumed(self, layer: Layer, values: Tensor) -> Tensor:
        """Only the layers after this one see the whole batch. Two probes carry the model up to it."""

        def swap(_: str, given: Tensor, result: Tensor) -> Tensor:
            # The model may rely on the order of the strides. `dim_order` gives it too, but is slow to import.
            strides = layer.canonical(result).stride()
            order = sorted(range(values.ndim), key=lambda axis: -strides[axis])
            room = torch.empty_permuted(values.shape, order, dtype=result.dtype, device=result.device)
            return layer.native(room.copy_(values))

        return self._as_logits(self._watched(self.medium.probes(2).to(self.device), {layer.call: swap}, len(values)))

    def _can_resume_at(self, layer: Layer) -> bool:
        """Not where a path bypasses the layer, or the model holds on to its batch size: five rows meet two."""
        if self.fixed_batch:
            return False
        plain = self.trace(self.medium.probes(5), [layer])
        try:
            with torch.no_grad():
                return torch.allclose(self._resumed(layer, plain.values[0]), plain.logits, atol=1e-4, rtol=1e-4)
        except Exception:  # a model may object to the change of size in any way
            return False

    def _weights_fingerprint(self) -> str:
        tensors = [value for value in self.module.state_dict().values() if isinstance(value, Tensor)]
        plain = (tensor.dequantize() if tensor.is_quantized else tensor for tensor in tensors)
        return store.fingerprint(*(store.fingerprint(t.detach().cpu().float().numpy()) for t in plain))

    def _unseen_by_format_1(self) -> Sequence[str]:
        return hidden_state(self.module, lambda row: self.logits(self.medium.probes(2)[row : row + 1]))

    def copy(self) -> "TorchSubject":
        """An independent copy, for training."""
        return TorchSubject(copy.deepcopy(self.module), self.origin, self.fixed_batch)
