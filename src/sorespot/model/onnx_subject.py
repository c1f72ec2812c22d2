"""An ONNX file as a subject: its neurons can be read, but not overridden or differentiated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot import store
from sorespot.errors import InputError, first_line, import_extra
from sorespot.model.layers import Edit, Kind, Layer
from sorespot.model.subject import Origin, Reduce, Subject, Trace

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu", "HardSwish", "Clip", "Tanh"), "activation"),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalAveragePool"), "pool"),
    "LayerNormalization": "norm",
}
_TYPES = {1: np.float32, 2: np.uint8, 10: np.float16, 11: np.float64}


def read_graph(path: Path) -> Any:
    onnx = import_extra("onnx", "onnx")
    try:
        model = onnx.load(path)
        input_shape(model)
    except Exception as error:
        raise InputError(f"{path}: cannot be loaded as ONNX ({first_line(error)}). Export it again.") from error
    return model


def _input(model: Any) -> Any:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise ValueError(f"it has {len(inputs)} inputs, and a classifier must have one")
    return inputs[0]


def input_shape(model: Any) -> list[int | None]:
    return [side.dim_value if side.dim_value > 0 else None for side in _input(model).type.tensor_type.shape.dim]


class OnnxSubject(Subject):
    def __init__(self, model: Any, origin: Origin) -> None:
        super().__init__(origin)
        self.lacks = dict.fromkeys(("overrides", "gradients", "training"), "ONNX Runtime only runs a model forwards")
        self._model, self.fixed_batch = model, input_shape(model)[0]
        self._input = _input(model).name
        self._dtype = _TYPES.get(_input(model).type.tensor_type.elem_type, np.float32)
        if self._dtype is np.uint8 and self.card.image and self.card.image.scale == 1:
            raise InputError(f"{self.name}: takes whole numbers in 0..255. Set scale = 255 under [image].")
        self._sessions: dict[tuple[str, ...], Any] = {}
        nodes = list(model.graph.node)
        producers = {name: node for node in nodes for name in node.output}
        self._scores = next(
            (value.name for value in model.graph.output if value.type.tensor_type.elem_type == 1),
            model.graph.output[0].name,
        )
        squashed = False
        while (node := producers.get(self._scores)) and node.op_type in (
            "Identity",
            "Softmax",
            "LogSoftmax",
            "Sigmoid",
        ):
            self._scores, squashed = node.input[0], squashed or node.op_type != "Identity"
        self._examine(nodes)
        self._probabilities &= not squashed

    def _examine(self, nodes: list[Any]) -> None:
        kinds = {node.output[0]: _KINDS[node.op_type] for node in nodes if node.op_type in _KINDS}
        if heads := [node for node in nodes if node.op_type in ("Gemm", "MatMul")]:
            found = [*kinds.items(), (heads[-1].input[0], "embedding")]
        else:
            found = list(kinds.items())
        self._tensors = [name for name, _ in found]
        x = self.medium.probes(self.fixed_batch or 3)
        try:
            scores, *values = self._run(x, self._tensors)
        except Exception as error:
            raise InputError(
                f"{self.name}: the model takes {input_shape(self._model)}, and fails on inputs of shape "
                f"{tuple(self.medium.normalise(x).shape)}: {first_line(error)}. Check the card's size and layout."
            ) from error
        self._sessions.clear()
        layers = []
        for call, ((name, kind), value) in enumerate(zip(found, values)):
            if value.ndim > 1 and len(value) == len(x):
                axis = value.ndim - 1 if kind == "norm" else 1
                shape = tuple(value.movedim(axis, 1).shape[1:])
                layers.append(Layer(name, kind, call, shape, 0, axis))
        self.layers = tuple(layer for layer in layers if layer.kind != "embedding")
        self.embedding = next((layer for layer in layers if layer.kind == "embedding"), None)
        self._finish(scores.reshape(len(x), -1))

    def _session(self, outputs: tuple[str, ...]) -> Any:
        """One for each set of outputs, since an exposed tensor cannot be fused away."""
        if outputs not in self._sessions:
            runtime = import_extra("onnxruntime", "onnx")
            del self._model.graph.output[:]
            for name in outputs:
                self._model.graph.output.add().name = name
            options = runtime.SessionOptions()
            options.log_severity_level = 4
            options.intra_op_num_threads = torch.get_num_threads()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch shares the cores
            wanted = ["CUDAExecutionProvider"] * (self.device.type == "cuda") + ["CPUExecutionProvider"]
            providers = [name for name in wanted if name in runtime.get_available_providers()]
            self._sessions[outputs] = runtime.InferenceSession(self._model.SerializeToString(), options, providers)
        return self._sessions[outputs]

    def _run(self, x: Tensor, tensors: Sequence[str]) -> list[Tensor]:
        ready = self.medium.normalise(x).cpu()
        ready = ready.round() if self._dtype is np.uint8 else ready
        outputs = tuple(dict.fromkeys([self._scores, *tensors]))
        results = dict(zip(outputs, self._session(outputs).run(None, {self._input: ready.numpy().astype(self._dtype)})))
        return [torch.from_numpy(results[name]).float().to(self.device) for name in [self._scores, *tensors]]

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Trace:
        scores, *raw = self._run(x, [self._tensors[layer.call] for layer in read])
        values = [layer.canonical(value) for layer, value in zip(read, raw)]
        return Trace(scores.reshape(len(x), -1), [reduce(value) for value in values] if reduce else values)

    def _weights_fingerprint(self) -> str:
        return store.fingerprint(*(store.fingerprint(t.SerializeToString()) for t in self._model.graph.initializer))
