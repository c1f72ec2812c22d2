"""An ONNX file as an encoder: its neurons can be read, but not overridden or differentiated."""

import ast
import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sorespot.core import store
from sorespot.core.errors import InputError, first_line, import_extra
from sorespot.core.model.encoder import Encoder, Origin, Reduce, Traced
from sorespot.core.model.huggingface import distinct_names
from sorespot.core.model.layers import Edit, Layer
from sorespot.core.model.onnx_graph import Graph
from sorespot.core.model.scores import embeddings
from sorespot.core.task import task_named

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
INPUT_TYPES = {1: np.float32, 2: np.uint8, 10: np.float16, 11: np.float64}


def read_graph(path: Path) -> Any:
    onnx = import_extra("onnx", "onnx")
    try:
        model = onnx.load(path)
        input_shape(model)
    except Exception as error:
        raise InputError(f"{path}: cannot be loaded as ONNX ({first_line(error)}). Export it again.") from error
    return model


def graph_input(model: Any) -> Any:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise ValueError(f"it has {len(inputs)} inputs, and must have one")
    return inputs[0]


def declared_sides(model: Any) -> list[int | None]:
    return [side.dim_value if side.dim_value > 0 else None for side in graph_input(model).type.tensor_type.shape.dim]


def input_shape(model: Any) -> list[int | None]:
    """With the channel axis that grey images of shape (N, H, W) lack."""
    sides = declared_sides(model)
    is_image = len(sides) == 3 and all(side and side > 1 for side in sides[1:])
    return [sides[0], 1, *sides[1:]] if is_image else sides


def stated_names(metadata: Mapping[str, str]) -> list[str] | None:
    with suppress(KeyError, ValueError, SyntaxError, TypeError):
        names = ast.literal_eval(metadata["names"])
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return distinct_names({int(at): str(name) for at, name in numbered})
    return None


def stated_keys(model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """From the file's metadata: the names of its classes, and the crop of an Ultralytics classifier."""
    stated = {entry.key: entry.value for entry in model.metadata_props}
    keys = dict[str, Any]()
    widths = {side.dim_value for output in model.graph.output for side in output.type.tensor_type.shape.dim[-1:]}
    if (
        (names := stated_names(stated))
        and widths & {0, len(names)}
        and not task_named(given.get("task")).gives_embeddings
    ):
        keys["classes"] = names
    side = input_shape(model)[-1]
    if (stated.get("author"), stated.get("task")) == ("Ultralytics", "classify") and side:
        keys["image"] = {"resize": side, "scale": 1, "mean": 0, "std": 1}
    return keys


def runtime_session(model: bytes, device: torch.device) -> Any:
    """A session on that device. It raises where ONNX Runtime would use the CPU in its place."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch shares the cores
    if device.type != "cuda":
        return runtime.InferenceSession(model, options, [_CPU])
    if _CUDA not in runtime.get_available_providers():
        raise RuntimeError("ONNX Runtime needs the package onnxruntime-gpu for CUDA")
    options.use_deterministic_compute = True
    # By default, cuDNN's algorithms are chosen by timing them, so two runs may differ.
    exact = {"device_id": device.index or 0, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    session = runtime.InferenceSession(model, options, [(_CUDA, exact), _CPU], enable_fallback=False)
    if _CUDA not in session.get_providers():
        raise RuntimeError("onnxruntime-gpu did not find the CUDA and cuDNN libraries that it was built for")
    return session


class OnnxEncoder(Encoder):
    def __init__(self, model: Any, origin: Origin) -> None:
        super().__init__(origin)
        self.lacks = dict.fromkeys(("overrides", "gradients", "training"), "ONNX Runtime only runs a model forwards")
        self._model = model
        self._sides = declared_sides(model)
        self.fixed_batch = self._sides[0] if self._sides else None
        self._input = graph_input(model).name
        self._dtype = INPUT_TYPES.get(graph_input(model).type.tensor_type.elem_type, np.float32)
        if self._dtype is np.uint8 and self.card.image and self.card.image.scale == 1:
            raise InputError(f"{self.name}: takes whole numbers in 0..255. Set scale = 255 under [image].")
        self._sessions: dict[tuple[str, ...], Any] = {}
        graph = Graph(model.graph, self._input)
        self.names_an_embedding = graph.names_an_embedding
        if self.task.gives_embeddings:
            self._scores = graph.embedding(self.name)
            ending = None
        else:
            self._scores, ending = graph.scores(len(self.card.classes or ()), self.name)
        self._examine(graph, ending)

    def _examine(self, graph: Graph, ending: str | None) -> None:
        found = list(graph.layers(self._scores).items())
        if embedding := graph.head_input(self._scores):
            found.append((embedding, "embedding"))
        self._tensors = [name for name, _ in found]
        x = self.medium.probes(self.fixed_batch or 3)
        try:
            scores, *values = self._run(x, self._tensors)
        except Exception as error:
            raise InputError(
                f"{self.name}: the model takes {self._sides}, and fails on inputs of shape "
                f"{tuple(self.medium.normalise(x).shape)}: {first_line(error)}. {self._shape_advice}"
            ) from error
        self._sessions.clear()
        if self.task.gives_embeddings:
            embeddings(scores, len(x), self.name)  # frames or tokens are refused, and not flattened
        layers = []
        axes = graph.channel_axes(bool(self.card.image and self.card.image.layout == "channels_last"))
        for call, ((name, kind), value) in enumerate(zip(found, values)):
            if value.ndim > 1 and len(value) == len(x):
                axis = axes[name] % value.ndim or 1
                shape = tuple(value.movedim(axis, 1).shape[1:])
                layers.append(Layer(name, kind, call, shape, 0, axis))
        self.layers = tuple(layer for layer in layers if layer.kind != "embedding")
        self.embedding = next((layer for layer in layers if layer.kind == "embedding"), None)
        self._finish(scores.reshape(len(x), -1), ending, ending is not None)

    def _session(self, outputs: tuple[str, ...]) -> Any:
        """One for each set of outputs, since an exposed tensor cannot be fused away."""
        if outputs not in self._sessions:
            self._sessions[outputs] = runtime_session(self._serialised(outputs), self.device)
        return self._sessions[outputs]

    def _serialised(self, outputs: tuple[str, ...]) -> bytes:
        """The model keeps its own outputs, since it may be examined again under another card."""
        listed = self._model.graph.output
        own = [copy.deepcopy(output) for output in listed]
        del listed[:]
        for name in outputs:
            listed.add().name = name
        content: bytes = self._model.SerializeToString()
        del listed[:]
        listed.extend(own)
        return content

    def _in_rank(self, ready: Tensor) -> Tensor:
        """Graphs differ in whether one channel gets an axis, and some take an image as one row."""
        match ready.ndim, len(self._sides):
            case 2, 3:
                return ready.unsqueeze(2 if self._sides[2] == 1 else 1)
            case 3, 4:
                return ready.unsqueeze(3 if self._sides[3] == 1 else 1)
            case 4, 3:
                return ready.squeeze((1, 3))
            case 4, 2:
                return ready.flatten(1)
        return ready

    def _run(self, x: Tensor, tensors: Sequence[str]) -> list[Tensor]:
        ready = self._in_rank(self.medium.normalise(x).detach().cpu())
        ready = ready.round() if self._dtype is np.uint8 else ready
        outputs = tuple(dict.fromkeys([self._scores, *tensors]))
        results = dict(zip(outputs, self._session(outputs).run(None, {self._input: ready.numpy().astype(self._dtype)})))
        return [torch.from_numpy(results[name]).float().to(self.device) for name in [self._scores, *tensors]]

    def _forward(self, x: Tensor, read: Sequence[Layer], edits: Sequence[Edit], reduce: Reduce | None) -> Traced:
        scores, *raw = self._run(x, [self._tensors[layer.call] for layer in read])
        values = [layer.canonical(value) for layer, value in zip(read, raw)]
        return scores.reshape(len(x), -1), [reduce(value) for value in values] if reduce else values

    def weights_fingerprint(self) -> str:
        return store.fingerprint(*(store.fingerprint(t.SerializeToString()) for t in self._model.graph.initializer))

    def unseen_by_format_1(self) -> Sequence[str]:
        """The graph, whose Constant nodes may hold any of the weights."""
        graph = self._model.graph
        nodes = [*graph.node, *(node for function in self._model.functions for node in function.node)]
        wiring = [(node.op_type, *node.input, *node.output, len(node.attribute)) for node in nodes]
        values = [*(attribute for node in nodes for attribute in node.attribute), *graph.sparse_initializer]
        return [store.fingerprint(self._scores, wiring, *(value.SerializeToString() for value in values))]
