"""Runs an ONNX file with ONNX Runtime."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from thalweg.models.core.learner import Floats
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import as_text
from thalweg.models.external.runtime import Texts, load_library, shorten

_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_TYPES: dict[str, Any] = _FLOATS | {"tensor(string)": object, "tensor(bool)": np.bool_}
_TYPES |= {f"tensor({name})": np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "int64")}
_REFUSED = dict.fromkeys(
    ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"),
    "draws random numbers, so that no replay could repeat its answers",
) | {"Loop": "may never end", "EPContext": "reads other files"}
_MAX_INPUTS = 100_000
_ONLY_FATAL = 4


class Onnx:
    """It runs one row at a time, since the last bits of a matrix product depend on the batch."""

    failure: str | None = None

    def __init__(self, data: bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its builds for Linux would report to their maker.
        onnx, runtime = load_library("onnx"), load_library("onnxruntime")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL
        # The higher level rearranges tensors to suit the CPU.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            model = onnx.load_model_from_string(data)
            _screen(model, onnx)
            self._session = runtime.InferenceSession(
                data, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            self._read_inputs()
            self._read_outputs(model.graph, onnx)
        except StateError:
            raise
        except Exception as error:  # The errors of protobuf and of the runtime share no narrower class.
            raise StateError(
                f"the ONNX file is damaged, or unfit for ONNX Runtime: {shorten(error)}"
            ) from None

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        tensors, is_whole = {}, np.full(len(numbers), True)
        for name, dtype, places, shape in self._inputs:
            cells: Any = numbers[:, places.start : places.stop]
            if dtype is object:
                cells = np.array([[text or "" for text in texts[place]] for place in places], object).T
            with np.errstate(invalid="ignore", over="ignore"):
                cast = np.ascontiguousarray(cells, dtype)
            if cast.dtype.kind in "iub" and not (fits := (cast == cells).all(axis=1)).all():
                self.failure = f"its input {name!r} takes a whole number, and a row had none"
                is_whole &= fits
            tensors[name] = cast.reshape(len(numbers), *shape)
        outputs = np.full((len(numbers), self.width), np.nan)
        for row in np.flatnonzero(is_whole).tolist():
            try:
                outputs[row] = self._run({name: rows[row] for name, rows in tensors.items()}).reshape(
                    self.width
                )
            except Exception as error:
                self.failure = shorten(error)
        return outputs

    def _run(self, tensors: dict[str, Any]) -> Floats:
        (output,) = self._session.run([self._output], tensors)
        return np.array([output[0][key] for key in self._keys]) if self._keys else np.ravel(output)

    def _read_inputs(self) -> None:
        self._inputs: list[tuple[str, Any, range, tuple[int, ...]]] = []
        self.takes_text: list[bool] = []
        for given in self._session.get_inputs():
            rows, width = [*given.shape, 1, 1][:2]
            if given.type not in _TYPES or len(given.shape) > 2 or type(width) is not int or _is_fixed(rows):
                raise StateError(
                    f"its input {given.name[:40]!r} is a {given.type} of shape {given.shape}: export it with "
                    "tensors of numbers or text, of the shape [None, number of features]"
                )
            if (start := len(self.takes_text)) + width > _MAX_INPUTS:
                raise StateError(f"it takes over {_MAX_INPUTS:,} features")
            shape = (1, width)[: len(given.shape)] or (1,)
            self._inputs.append((given.name, _TYPES[given.type], range(start, start + width), shape))
            self.takes_text += [given.type == "tensor(string)"] * width
        names = [name for name, *_ in self._inputs]
        self.names = names if len(names) == len(self.takes_text) else None

    def _read_outputs(self, graph: Any, onnx: Any) -> None:
        outputs = self._session.get_outputs()
        scores = [item for item in outputs if item.type in _FLOATS or item.type.startswith("seq(map(")]
        labels = [item for item in outputs if item not in scores]
        scores = [item for item in scores if "prob" in item.name.lower()] or scores
        if len(scores) != 1:
            names = shorten(", ".join(item.name for item in outputs))
            raise StateError(f"it needs one output of probabilities or values, and has these: {names}")
        self._output, is_map = scores[0].name, scores[0].type not in _FLOATS
        found = next(
            filter(None, (_labels(item.name, graph, onnx) for item in (scores if is_map else labels))), []
        )
        self._keys = found if is_map else []
        self.classes = [str(as_text(label)) for label in found] or None
        zeros = {
            name: np.full(shape, "" if kind is object else 0, kind) for name, kind, _, shape in self._inputs
        }
        try:  # Converters often declare a wrong shape, so a row is the better witness.
            self.width = len(self._run(zeros))
        except Exception:  # An encoder may refuse the made-up category.
            self.width = len(found) or scores[0].shape[-1]
            if type(self.width) is not int:
                raise
        self.classifies = bool(is_map or labels or self.width > 1)


def _is_fixed(rows: object) -> bool:
    return type(rows) is int and rows > 1


def _screen(model: Any, onnx: Any) -> None:
    """ONNX Runtime would look for a tensor's file in the worker's folder."""
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            raise StateError("it keeps tensors in other files: export it as one file, without external data")
        if isinstance(part, onnx.NodeProto) and part.op_type in _REFUSED:
            raise StateError(f"its operator {part.op_type} {_REFUSED[part.op_type]}")


def _parts(message: Any) -> Iterator[Any]:
    """At any depth, since a tensor can lie in an attribute, a subgraph or a function."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(part)


def _labels(output: str, graph: Any, onnx: Any) -> list[Any]:
    """Follow an output back to the operator that names the classes."""
    for node in reversed(graph.node):
        if output not in node.output:
            continue
        named = [item for item in node.attribute if item.name.startswith("classlabels")]
        if named:
            return [label for item in named for label in (*map(bytes.decode, item.strings), *item.ints)]
        if node.op_type == "ArrayFeatureExtractor":
            tables = (item for item in graph.initializer if item.name == node.input[0])
            return [label for table in tables for label in onnx.numpy_helper.to_array(table).ravel().tolist()]
        if node.op_type not in ("Identity", "Cast", "Reshape"):
            break
        output = node.input[0]
    return []
