"""A `torch.nn.Module` as an encoder. The module is left as it was found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from math import prod
from typing import Self

import torch
from torch import Tensor, nn

from sorespot.core import store
from sorespot.core.errors import InputError, first_line
from sorespot.core.model.checkpointing import without_checkpoints
from sorespot.core.model.devices import copied, is_out_of_memory, on_device
from sorespot.core.model.discovery import Anatomy, discover
from sorespot.core.model.encoder import Encoder, Origin, Reduce, Traced
from sorespot.core.model.exactness import for_gradients_on
from sorespot.core.model.exported import Loaded
from sorespot.core.model.hidden_state import hidden_state
from sorespot.core.model.layers import Edit, Layer
from sorespot.core.model.scores import class_scores, embeddings, is_embedding_name
from sorespot.core.model.taps import Tap, Watcher

# A module may be written for one batch size without saying so. The limit keeps a wrong card quick to refuse.
_USUAL_BATCHES = (1, 2, 4, 8, 10, 16, 20, 32, 50, 64, 100, 128, 256)
_MOST_PROBE_VALUES = 2**22
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class TorchEncoder(Encoder):
    def __init__(self, module: nn.Module, origin: Origin, loaded: Loaded | None = None) -> None:
        super().__init__(origin)
        loaded = loaded or Loaded(module)
        self._loaded = loaded
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        module = getattr(module, "_orig_mod", module)  # torch.compile would hide the operations
        module = on_device(module, self.device)
        self.module = module
        self.fixed_batch = loaded.fixed_batch
        self.smallest_batch = loaded.smallest_batch
        self.largest_batch = loaded.largest_batch
        self._in_training = [part for part in module.modules() if getattr(part, "training", False)]
        self._recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
        self._dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        self.rounding = max(self.rounding, 4 * torch.finfo(self._dtype).eps)
        self._channels_last = False
        self._checkpoints = False
        self._resumable: dict[Layer, bool] = {}
        # An export in training mode goes on updating these, whatever its flags say.
        exported = isinstance(module, torch.fx.GraphModule | torch.jit.ScriptModule)
        buffers = module.named_buffers() if exported else ()
        self._statistics = [(buffer, buffer.clone()) for name, buffer in buffers if name.endswith(_STATISTICS)]
        self._examine()
        if loaded.untrainable or not any(True for _ in module.parameters()):
            self.lacks["training"] = loaded.untrainable or "it has no parameters"

    def _examine(self) -> None:
        last = self.card.image is not None and self.card.image.layout == "channels_last"
        anatomy = self._discover(last)
        if not anatomy.runs_alone:
            self.smallest_batch = max(2, self.smallest_batch)
        self.layers = anatomy.layers
        self.embedding = anatomy.embedding
        self._squash = anatomy.squash
        if isinstance(self.module, torch.jit.ScriptModule):
            self.lacks["neurons"] = "TorchScript hides its layers"
        self._finish(anatomy.scores, anatomy.ending, self._squash is not None)
        x = self.medium.probes(len(anatomy.scores))[:2].to(self.device)
        self._try_gradients(x)
        # A ViT leaves the picture behind at its first layer, and gains nothing.
        gains = not self.layers or sum(len(layer.shape) == 3 for layer in self.layers) > 1
        if gains and len(self.medium.shape) == 3 and not last and self.device.type == "cpu" and not self.fixed_batch:
            self._try_channels_last(x, anatomy.scores[:2])

    def _discover(self, last: bool) -> Anatomy:
        def anatomy_at(*sizes: int) -> Anatomy:
            batches = [self.medium.probes(size).to(self.device) for size in sizes]
            return discover(self.module, lambda x: self._run(x, warn=x is batches[0]), batches, last)

        low = max(2, self.smallest_batch)
        sizes = [self.fixed_batch] if self.fixed_batch else [low + 1, low]
        sizes = [size for size in sizes if size <= (self.largest_batch or size)]
        try:
            return anatomy_at(*sizes)
        except Exception as error:
            usual = [size for size in _USUAL_BATCHES if size * prod(self.medium.shape) <= _MOST_PROBE_VALUES]
            for size in [] if self.fixed_batch else filter(None, [self.origin.batch_size, *usual]):
                with suppress(Exception):
                    anatomy = anatomy_at(size)
                    self.fixed_batch = size
                    return anatomy
            if isinstance(error, InputError):
                raise
            shape = tuple(self.medium.normalise(self.medium.probes(sizes[0])).shape)
            raise InputError(
                f"{self.name}: the model fails on inputs of shape {shape}: {first_line(error)}. "
                f"{self._shape_advice} If it takes one batch size only, give that as --batch-size."
            ) from error

    def _slope(self, x: Tensor) -> Tensor:
        """A gradient with respect to the first input."""
        with torch.enable_grad():
            point = x[:1].clone().requires_grad_()
            outputs = self.outputs(point, grad=True)[0]
            # A mix of all outputs: after a ReLU, any two of an embedding may be dead.
            mix = torch.arange(len(outputs)).cos().to(outputs)
            return torch.autograd.grad((outputs * mix).sum(), point)[0]

    def _try_gradients(self, x: Tensor) -> None:
        try:
            try:
                # Either kind of checkpoint fails here: one sets such hooks, and the other refuses `grad`.
                with torch.autograd.graph.disable_saved_tensors_hooks("the model has checkpoints"):
                    slope = self._slope(x)
            except RuntimeError:
                self._checkpoints = True
                slope = self._slope(x)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            self.lacks["gradients"] = "no gradient flows from its output to its input"
        else:
            if not slope.isfinite().all():
                self.lacks["gradients"] = "its gradients are NaN"
            elif not slope.any():
                self.lacks["gradients"] = "its gradients are zero"

    def _try_channels_last(self, x: Tensor, plain: Tensor) -> None:
        """Use this memory layout if it works. Convolutions and pooling run faster in it, but a `.view` may refuse."""
        self._channels_last = True
        try:
            self._channels_last = torch.allclose(self.outputs(x), plain, atol=1e-3, rtol=1e-3)
            if self.can("gradients"):
                self._slope(x)
        except RuntimeError:
            self._channels_last = False

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        # The flags are set directly, since an exported module refuses .eval().
        for part in self._in_training:
            part.training = False
        try:
            with (
                for_gradients_on(self.device, self._recurrent) if torch.is_grad_enabled() else nullcontext(),
                without_checkpoints() if self._checkpoints and torch.is_grad_enabled() else nullcontext(),
                self._loaded.imports(),
            ):
                yield
        finally:
            for buffer, saved in self._statistics:
                buffer.data.copy_(saved)
            for part in self._in_training:
                part.training = True

    def _run(self, x: Tensor, count: int | None = None, warn: bool = False) -> Tensor:
        ready = self.medium.normalise(x)
        # Always a copy: some models change their input in place.
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        ready = torch.empty_like(ready, dtype=self._dtype, memory_format=layout).copy_(ready)
        with self._evaluating():
            output = self.module(ready)
        if warn and isinstance(output, Mapping):
            self.names_an_embedding = all(is_embedding_name(str(key)) for key in output)
        if self.task.gives_embeddings:
            return embeddings(output, count or len(x), self.name, warn)
        return class_scores(output, count or len(x), len(self.card.classes or ()), self.name, warn)

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        if not read and not edits and self._squash is None:
            return self._run(x), []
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
        return scores, [seen[layer] for layer in read]

    def _watched(self, x: Tensor, taps: dict[int, Tap], count: int) -> Tensor:
        """The `count` rows of scores, from before a final softmax."""
        unsquashed: list[Tensor] = []

        def unsquash(_: str, given: Tensor, result: Tensor) -> Tensor:
            unsquashed.append(given.reshape(count, -1).float().clone())
            return result

        with Watcher(taps if self._squash is None else taps | {self._squash: unsquash}):
            scores = self._run(x, count)
        return unsquashed[0] if unsquashed else scores

    def outputs_given(self, x: Tensor, layer: Layer, values: Tensor, grad: bool = False) -> Tensor:
        if layer not in self._resumable:
            self._resumable[layer] = self._can_resume_at(layer)
        if not self._resumable[layer]:
            return super().outputs_given(x, layer, values, grad)
        size = self.origin.batch_size or self._fastest_batch(layer)
        with torch.set_grad_enabled(grad):
            return torch.cat([self._resumed(layer, part) for part in values.split(size)])

    def _resumed(self, layer: Layer, values: Tensor) -> Tensor:
        """The outputs, given that layer's values. Two probes carry the model up to it, and the batch goes on."""

        def swap(_: str, given: Tensor, result: Tensor) -> Tensor:
            # The model may rely on the order of the strides. `dim_order` gives it too, but is slow to import.
            strides = layer.canonical(result).stride()
            order = sorted(range(values.ndim), key=lambda axis: -strides[axis])
            room = torch.empty_permuted(values.shape, order, dtype=result.dtype, device=result.device)
            return layer.native(room.copy_(values))

        return self._watched(self.medium.probes(2).to(self.device), {layer.call: swap}, len(values))

    def outputs_from(self, part: str, values: Tensor) -> tuple[Tensor, Tensor | None]:
        """The outputs and any embedding, with `values` as that submodule's input. One probe carries the model to it."""
        seen: list[Tensor] = []

        def note(_: str, given: Tensor, result: Tensor) -> Tensor:
            assert self.embedding
            seen.append(self.embedding.canonical(given if self.embedding.kind == "embedding" else result).float())
            return result

        def swap(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            is_last = self._channels_last and values.ndim == 4
            layout = torch.channels_last if is_last else torch.contiguous_format
            return values.to(given[0], copy=True, memory_format=layout), *given[1:]

        taps: dict[int, Tap] = {self.embedding.call: note} if self.embedding else {}
        with self.module.get_submodule(part).register_forward_pre_hook(swap):
            outputs = self._watched(self.medium.probes(self.smallest_batch).to(self.device), taps, len(values))
        return outputs, seen[0].flatten(1) if seen else None

    def _can_resume_at(self, layer: Layer) -> bool:
        """Whether `_resumed` gives the true outputs.

        It does not where a path bypasses the layer, or the model holds on to its batch size. Five rows then meet two.
        """
        if self.fixed_batch or self.largest_batch or self.smallest_batch > 1:
            return False
        plain, (values,) = self.trace(self.medium.probes(5), [layer])
        try:
            with torch.no_grad():
                return torch.allclose(self._resumed(layer, values), plain, atol=1e-4, rtol=1e-4)
        except Exception:  # a model may object to the change of size in any way
            return False

    def weights_fingerprint(self) -> str:
        tensors = [value for value in self.module.state_dict().values() if isinstance(value, Tensor)]
        plain = (tensor.dequantize() if tensor.is_quantized else tensor for tensor in tensors)
        return store.fingerprint(*(store.fingerprint(t.detach().cpu().float().numpy()) for t in plain))

    def unseen_by_format_1(self) -> Sequence[str]:
        return hidden_state(self.module, lambda row: self.outputs(self.medium.probes(2)[row : row + 1]))

    def copy(self) -> Self:
        """An independent copy, for training."""
        return type(self)(copied(self.module), self.origin, self._loaded)
