"""What an ONNX graph's nodes say: which output holds the scores, and which tensors are neurons."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from sorespot.core import notices
from sorespot.core.model.layers import Kind
from sorespot.core.model.scores import is_embedding_name, likeliest_embedding

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_ACTIVATIONS = "Relu LeakyRelu PRelu Elu Selu Celu Gelu HardSwish Swish Mish Clip Tanh Sigmoid HardSigmoid Softplus"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_ACTIVATIONS.split(), "activation"),
    **dict.fromkeys(_POOLS, "pool"),
    "LayerNormalization": "norm",
}
_GATES = {"Sigmoid", "HardSigmoid", "Tanh", "Erf", "Clip", "Softplus"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "SpeakerMap"}
_LINEAR = {"Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"}
_CONVOLUTIONS = {"Conv", "ConvInteger", "QLinearConv"}
_RELABELLING = {"Identity", "SpeakerMap", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_ENDINGS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}
_SCORE_NAMES = ("logit", "score", "prob")
_FLOATS = (1, 10, 11)


class Graph:
    def __init__(self, graph: Any, source: str) -> None:
        self._outputs = list(graph.output)
        self._source = source
        self._producers = {name: node for node in graph.node for name in node.output}
        self._varying = {source}
        self._nodes = []
        for node in graph.node:
            if node.op_type != "Shape" and (self._operands(node) or node.op_type in ("If", "Loop", "Scan")):
                self._varying.update(node.output)
                self._nodes.append(node)

    def _operands(self, node: Any) -> list[str]:
        """Its inputs that depend on the model's."""
        return [name for name in node.input if name in self._varying]

    def _leading_to(self, tensor: str) -> list[Any]:
        """In the order in which they run."""
        needed = {tensor}
        nodes = []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def _before_ending(self, tensor: str) -> tuple[str, str | None]:
        """The input of a final softmax or sigmoid, and which it is."""
        found: tuple[str, str | None] = tensor, None
        while (node := self._producers.get(tensor)) and node.op_type in {*_RELABELLING, *_ENDINGS}:
            tensor = node.input[0]
            if node.op_type in _ENDINGS:
                found = tensor, _ENDINGS[node.op_type]
            elif node.op_type == "Identity" and found[0] == node.output[0]:
                found = tensor, found[1]
        return found

    def head_input(self, scores: str) -> str | None:
        """What the last linear layer before `scores` reads."""
        heads = [node for node in self._leading_to(scores) if node.op_type in ("Gemm", "MatMul")]
        return self._operands(heads[-1])[0] if heads else None

    @property
    def names_an_embedding(self) -> bool:
        return all(is_embedding_name(output.name) for output in self._outputs)

    def embedding(self, name: str) -> str:
        def sides(output: Any) -> list[int]:
            return [side.dim_value for side in output.type.tensor_type.shape.dim[1:] if side.dim_value != 1]

        floats = [output for output in self._outputs if output.type.tensor_type.elem_type in _FLOATS]
        flat = [output for output in floats if len(sides(output)) == 1] or self._outputs
        return likeliest_embedding({output.name: max(sides(output), default=0) for output in flat}, name, warn=True)

    def scores(self, classes: int, name: str) -> tuple[str, str | None]:
        """The tensor of logits, and the ending that was taken off it. `classes` is 0 where the card names none."""

        def width(output: Any) -> int:
            sides = [side.dim_value for side in output.type.tensor_type.shape.dim[1:]]
            return max(2, *sides, 0) if sum(side > 1 for side in sides) <= 1 else 0

        def is_features(output: Any) -> bool:
            layers = (node for other in self._outputs for node in self._leading_to(other.name))
            reads = {node.input[0] for node in layers if node.op_type in _LINEAR | _CONVOLUTIONS}
            own = self._before_ending(output.name)[0]
            return any(own in node.output for read in reads for node in self._leading_to(read))

        clues: list[Callable[[Any], bool]] = [
            lambda output: output.type.tensor_type.elem_type in _FLOATS,
            lambda output: width(output) > 0,
            lambda output: width(output) == classes,
            lambda output: any(word in output.name.lower() for word in _SCORE_NAMES),
            lambda output: not is_features(output),
        ]
        outputs = self._outputs
        for clue in clues:
            outputs = list(filter(clue, outputs)) or outputs if len(outputs) > 1 else outputs
        found = [self._before_ending(output.name) for output in outputs]
        if len({tensor for tensor, _ in found}) > 1:
            notices.warn(
                f"{name}: any of its outputs {', '.join(output.name for output in outputs)} could be the class "
                f"scores, and {outputs[0].name} is taken. Name the classes in the card, or export that output alone."
            )
        scores = found[0][0]
        endings = (self._before_ending(output.name) for output in self._outputs)
        return scores, next((ending for tensor, ending in endings if tensor == scores and ending), None)

    def layers(self, scores: str) -> dict[str, Kind]:
        """SiLU, GELU and their like are exported in pieces: a tensor times a gate that is computed from it alone."""
        nodes = self._leading_to(scores)
        uses = Counter(name for node in nodes for name in node.input)
        kinds: dict[str, Kind] = {}
        roots: dict[str, str] = {}
        gates: dict[str, list[str]] = {}
        products: set[str] = set()
        for node in nodes:
            result = node.output[0]
            operands = self._operands(node)
            if node.op_type in _KINDS:
                kinds[result] = _KINDS[node.op_type]
            sources = {roots.get(name, name) for name in operands}
            if node.op_type not in _GATES | _ARITHMETIC or len(sources) != 1:
                continue
            inside = [gate for name in operands for gate in gates.get(name, [])]
            if node.op_type == "Mul" and len(operands) == 2 and inside:
                # The gates can still be read by name, but are no neurons.
                kinds |= {gate: "weights" for gate in inside if gate in kinds}
                kinds[result] = "activation"
                products.add(result)
            elif node.op_type in ("Mul", "Div") and operands[0] in products and uses[operands[0]] == 1:
                kinds[result] = kinds.pop(operands[0])  # GELU's halving
            else:
                roots[result] = sources.pop()
                gates[result] = [*inside, result] if node.op_type in _GATES else list(inside)
        return kinds

    def channel_axes(self, channels_last: bool) -> dict[str, int]:
        """A convolution puts channels on axis 1 and a linear layer on the last; other nodes keep or move them."""
        axes = {self._source: -1 if channels_last else 1}
        for node in self._nodes:
            axis = next((axes[name] for name in node.input if name in axes), 1)
            if node.op_type in {*_CONVOLUTIONS, *_POOLS}:
                axis = 1
            elif node.op_type in {*_LINEAR, "LayerNormalization", "LSTM", "GRU"}:
                axis = -1
            elif node.op_type == "Transpose" and node.attribute:
                order = list(node.attribute[0].ints)
                axis = order.index(axis % len(order))
                axis = -1 if axis == len(order) - 1 else axis
            axes |= dict.fromkeys(node.output, axis)
        return axes
