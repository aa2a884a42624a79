"""Writing an ONNX graph with Python's operators."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import undula
from undula.errors import UndulaError

OPSET, IR_VERSION = 18, 8
MAX_BYTES = 2**31 - 2**24
"""Of all constants. Protobuf's messages end at 2 GiB, and the nodes need some of that."""
CHUNK_NUMBERS, MOST_POINTS = 1 << 22, 1 << 15
"""Points go through in chunks: so few that no tensor has more numbers, and never more than this."""


def _binary(kind: str, flipped: bool = False, dtype: type | None = None) -> Callable[..., "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        pair = self, self.like(other)
        return self.graph.op(kind, *(pair[::-1] if flipped else pair), dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. The numbers and arrays that it meets take its dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # So that NumPy leaves `array + value` to this class.
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", flipped=True)
    __truediv__ = __floordiv__ = _binary("Div")  # No whole number that is divided is negative.
    __matmul__ = _binary("MatMul")
    __lt__, __le__ = _binary("Less", dtype=bool), _binary("LessOrEqual", dtype=bool)
    equals = _binary("Equal", dtype=bool)
    minimum, maximum = _binary("Min"), _binary("Max")

    def __pow__(self, power: int) -> "Value":
        return self if power == 1 else self * self ** (power - 1)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def apply(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *inputs, **attributes)

    def cast(self, dtype: Any) -> "Value":
        """To whole numbers, it rounds towards zero."""
        return self if self.dtype == dtype else self.apply("Cast", dtype=dtype, to=_code(dtype))

    def clip(self, low: Any, high: Any) -> "Value":
        return self.maximum(low).minimum(high)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.apply("Gather", indices, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """A zero keeps that axis as it is."""
        return self.apply("Reshape", shape)

    def reduce(self, kind: str, axis: int, keep: bool = False) -> "Value":
        return self.apply(f"Reduce{kind}", [axis], keepdims=int(keep))

    def where(self, condition: "Value", other: Any) -> "Value":
        """Itself, but `other` where the condition holds."""
        return self.graph.op("Where", condition, self.like(other), self, dtype=self.dtype)

    def places(self) -> "Value":
        """Of the entries of a vector that are true."""
        return self.apply("NonZero", dtype=np.int64).take(0)

    def join(self, *others: "Value", axis: int = 0) -> "Value":
        return self.apply("Concat", *others, axis=axis)

    def info(self, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, _code(self.dtype), shape)


class Graph:
    def __init__(self) -> None:
        self.model = onnx.ModelProto(
            ir_version=IR_VERSION,
            opset_import=[helper.make_opsetid("", OPSET)],
            producer_name="undula",
            producer_version=undula.__version__,
        )
        self._nodes: list[onnx.NodeProto] = []
        self._names = map("v{}".format, itertools.count())
        self._small: dict[Any, Value] = {}
        self._bytes, self._widest = 0, 1

    def new(self, dtype: Any, name: str | None = None) -> Value:
        return Value(self, name or next(self._names), np.dtype(dtype))

    def check_room(self, size: int) -> None:
        """Refuse a constant of so many bytes, if need be, before the work of making it."""
        if (total := self._bytes + size) > MAX_BYTES:
            raise UndulaError(
                f"The graph would take at least {total / 1e9:.2f} GB, and an ONNX file holds "
                f"{MAX_BYTES / 1e9:.2f} GB; fit a part of the signal, or fit it with --params."
            )

    def needs(self, numbers: int) -> None:
        """Say that some tensor has so many numbers for each point."""
        self._widest = max(self._widest, numbers)

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 64 else None
        if key in self._small:
            return self._small[key]
        self.check_room(array.nbytes)
        self._bytes, value = self._bytes + array.nbytes, self.new(array.dtype)
        tensor = self.model.graph.initializer.add(name=value.name, dims=array.shape)
        tensor.data_type = _code(array.dtype)
        tensor.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return self._small.setdefault(key, value) if key else value

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
        """Plain inputs are indices. The result has the first input's dtype, unless one is given."""
        values = [x if isinstance(x, Value) else self.constant(x, np.int64) for x in inputs]
        result = self.new(dtype or values[0].dtype)
        names = [value.name for value in values]
        self._nodes.append(helper.make_node(kind, names, [result.name], **attributes))
        return result

    def inline(self, model: onnx.ModelProto, *inputs: Value) -> Value:
        """The float32 output of another model, on these inputs."""
        inner = onnx.compose.add_prefix_graph(model.graph, f"{next(self._names)}_")
        given = {info.name: value for info, value in zip(inner.input, inputs, strict=True)}
        given |= {t.name: self.constant(numpy_helper.to_array(t)) for t in inner.initializer}
        self._nodes += [helper.make_node("Identity", [x.name], [to]) for to, x in given.items()]
        for node in inner.node:
            node.ClearField("metadata_props")  # Stack traces, with the paths of this machine.
            if node.op_type == "Cos" and inputs[0].dtype == float:  # Older runtimes lack that.
                node.op_type, node.input[0] = (
                    "Sin",
                    (self.new(float, node.input[0]) + np.pi / 2).name,
                )
            self._nodes.append(node)
        return self.new(np.float32, inner.output[0].name)

    def loop(self, count: Value, step: Callable[[Value, Value], Value], start: Value) -> Value:
        """`state = step(number, state)`, for each number below the count."""
        number, going, state = self.new(np.int64), self.new(bool), self.new(start.dtype)
        inputs = [number.info([]), going.info([]), state.info()]
        body, _ = self._body(inputs, lambda: [going.apply("Identity"), step(number, state)])
        always = self.constant(True)
        return self.op("Loop", count, always, start, dtype=start.dtype, body=body)

    def finish(self, function: Callable[[Value], Value], axes: int, width: int) -> onnx.ModelProto:
        """The model that takes any number of points (n, axes) through a function, in chunks."""
        points, chunk = self.new(np.float32, "points"), self.new(np.float32)
        body, (found,) = self._body([chunk.info(["chunk", axes])], lambda: [function(chunk)])
        body.output[0].CopyFrom(found.info(["chunk", width]))
        most = min(max(CHUNK_NUMBERS // self._widest, 1), MOST_POINTS)
        count = points.apply("Shape", end=1, dtype=np.int64)
        chunks = (count.maximum(1) + most - 1) // most
        size = (count.maximum(1) + chunks - 1) // chunks
        padded = points.apply(
            "Pad", count.like([0, 0]).join(chunks * size - count, count.like([0]))
        )
        stacked = padded.apply("Reshape", chunks.join(size, count.like([axes])))
        found = stacked.apply("Scan", dtype=found.dtype, body=body, num_scan_inputs=1)
        found = found.reshape(-1, width).apply("Slice", [0], count)
        self._nodes[-1].output[0] = "values"
        graph = self.model.graph
        graph.name = "field"
        graph.node.extend(self._nodes)
        graph.input.append(points.info(["n", axes]))
        graph.output.append(self.new(found.dtype, "values").info(["n", width]))
        return self.model

    def _body(
        self, inputs: list[onnx.ValueInfoProto], build: Callable[[], list[Value]]
    ) -> tuple[onnx.GraphProto, list[Value]]:
        outer, self._nodes = self._nodes, []
        outputs = build()
        nodes, self._nodes = self._nodes, outer
        infos = [value.info() for value in outputs]
        return helper.make_graph(nodes, next(self._names), inputs, infos), outputs


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
