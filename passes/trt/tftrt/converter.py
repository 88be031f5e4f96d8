"""TF-TRT's converter class, on top of `passes.trt.convert`."""

from __future__ import annotations

import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bindings import tensorflow
from passes import formats
from passes.formats.graphdef import attachments
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import GraphpassError, Model, ShapeAttr
from passes.ir.copying import copy_model
from passes.trt import serving
from passes.trt.conversion.convert import convert
from passes.trt.conversion.report import ConversionReport
from passes.trt.serving.signature import ServedSignature
from passes.trt.tftrt import profiles

InputFunction = Callable[[], Iterable[Any]]

_WRITTEN_BY_SAVE = {"saved_model.pb", "fingerprint.pb", "variables", "assets", str(attachments.FOLDER)}


PROFILE_STRATEGY_RANGE = "Range"
PROFILE_STRATEGY_OPTIMAL = "Optimal"
PROFILE_STRATEGY_RANGE_OPTIMAL = "Range+Optimal"
PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE = "ImplicitBatchModeCompatible"
# TF-TRT's way to say that there is no limit.
DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES = sys.maxsize - 512
# As a minimum segment size, it turns the conversion off.
_NO_SEGMENTS = -1


def supported_profile_strategies() -> list[str]:
    return list(profiles.STRATEGIES)


class TrtPrecisionMode:
    FP32 = "FP32"
    FP16 = "FP16"
    INT8 = "INT8"

    @staticmethod
    def supported_precision_modes() -> list[str]:
        return ["FP32", "FP16", "INT8", "fp32", "fp16", "int8"]


class TrtConversionParams(NamedTuple):
    max_workspace_size_bytes: int | None = None
    precision_mode: str = TrtPrecisionMode.FP32
    minimum_segment_size: int = 3
    maximum_cached_engines: int = 1
    use_calibration: bool = True
    allow_build_at_runtime: bool = True


DEFAULT_TRT_CONVERSION_PARAMS = TrtConversionParams()


class TrtGraphConverterV2:
    """Takes the arguments and the calls of TF-TRT's class. Load what it saves with `passes.trt.load`."""

    def __init__(
        self,
        input_saved_model_dir: str | os.PathLike[str] | None = None,
        input_saved_model_tags: Sequence[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int | None = None,
        precision_mode: str = TrtPrecisionMode.FP32,
        minimum_segment_size: int = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: TrtConversionParams | None = None,
    ) -> None:
        params = self._params = conversion_params or TrtConversionParams(
            max_workspace_size_bytes,
            precision_mode,
            minimum_segment_size,
            maximum_cached_engines,
            use_calibration,
            allow_build_at_runtime,
        )
        if input_saved_model_dir is None:
            raise GraphpassError("input_saved_model_dir must name the SavedModel to convert")
        if params.precision_mode not in TrtPrecisionMode.supported_precision_modes():
            raise GraphpassError(f"precision_mode must be FP32, FP16 or INT8, not {params.precision_mode!r}")
        for name in ("minimum_segment_size", "maximum_cached_engines"):
            if (number := getattr(params, name)) < 1 and (name, number) != (
                "minimum_segment_size",
                _NO_SEGMENTS,
            ):
                raise GraphpassError(f"{name} must be at least 1, not {number}")
        self._path, self._tags = input_saved_model_dir, input_saved_model_tags
        self._key = input_saved_model_signature_key or DEFAULT_KEY
        self._strategy = (
            profiles.find_strategy(dynamic_shape_profile_strategy or "Range")
            if use_dynamic_shape
            else profiles.implicit_batch
        )
        self._conversion: _Conversion | None = None

    def convert(self, calibration_input_fn: InputFunction | None = None) -> ConvertedFunction:
        """Segment the model, and return its signature. Engines are built when they are first needed."""
        params = self._params
        calibrates = params.precision_mode.upper() == TrtPrecisionMode.INT8 and params.use_calibration
        if calibrates != (calibration_input_fn is not None):
            raise GraphpassError("give calibration_input_fn for INT8 with use_calibration, and only then")
        model = formats.load(self._path, tags=self._tags, signature=self._key)
        self._conversion = _Conversion(model, self._key, params, calibration_input_fn)
        return ConvertedFunction(self._conversion)

    def build(self, input_fn: InputFunction) -> None:
        """Build engines for the shapes of what `input_fn()` yields. Needs no GPU with TensorRT-RTX."""
        self._converted("build").build_for(input_fn, self._strategy)

    def summary(
        self, line_length: int = 160, detailed: bool = True, print_fn: Callable[[str], object] | None = None
    ) -> None:
        """Print the engines, and with `detailed` what is left to TensorFlow and why."""
        for line in _summary(self._converted("summary").report, detailed):
            for part in textwrap.wrap(line, line_length, subsequent_indent="    "):
                (print_fn or print)(part)

    def save(
        self,
        output_saved_model_dir: str | os.PathLike[str],
        save_gpu_specific_engines: bool = True,
        options: object = None,
    ) -> None:
        """Write a SavedModel, in place of an earlier one there. The other arguments have no effect."""
        model = self._converted("save").built()
        model.save(
            output_saved_model_dir, force=_holds_only_a_result(Path(output_saved_model_dir), Path(self._path))
        )

    def _converted(self, method: str) -> _Conversion:
        if self._conversion is None:
            raise GraphpassError(f"call convert() before {method}()")
        return self._conversion


class _Conversion:
    """TF-TRT learns the shapes after converting, and graphpass before: so building starts afresh."""

    def __init__(
        self, model: Model, key: str, params: TrtConversionParams, calibration: InputFunction | None
    ) -> None:
        self._original, self._key, self._params = model, key, params
        self._inputs = dict(sorted(model.signatures[key].inputs.items()))
        self._samples = None if calibration is None else self._arrays(calibration, "calibration_input_fn")
        self._model: Model | None = None
        self._signature: ServedSignature | None = None
        self._graph: tuple[Any, list[Any], list[Any]] | None = None
        # Segments do not depend on the precision, and calibrating takes long.
        self._convert(dry_run=True)

    def build_for(self, input_fn: InputFunction, strategy: profiles.Strategy) -> None:
        calls = dict.fromkeys(
            tuple(tuple(np.shape(inputs[key])) for key in self._inputs)
            for inputs in map(self._keyed, input_fn())
        )
        if not calls:
            raise GraphpassError("input_fn yields nothing")
        declared = [
            self._original.graph.value(name).node.attr("shape", None) for name in self._inputs.values()
        ]
        batched = [
            not isinstance(each, ShapeAttr) or not each.dims or each.dims[0] is None for each in declared
        ]
        shapes = dict(zip(self._inputs, zip(*strategy(list(calls), batched))))
        self._model, self._signature, self._graph = self._build(shapes), None, None

    def built(self) -> Model:
        if self._model is None:
            self._model = self._build({})
        return self._model

    def signature(self) -> ServedSignature:
        if self._signature is None:
            model = self.built()
            plans = max((len(engine.shapes) for engine in self.report.engines), default=0)
            served = serving.load(
                model,
                max_cached_engines=max(self._params.maximum_cached_engines, plans),
                build_new_shapes=self._params.allow_build_at_runtime,
            )
            self._signature = served.signatures[self._key]
        return self._signature

    def graph(self) -> tuple[Any, list[Any], list[Any]]:
        """With its inputs and its outputs."""
        if self._graph is None:
            model, tf = copy_model(self.built()), tensorflow.library()
            formats.as_graph(model)
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(formats.graph_def_bytes(model)), name="")
            (signature,) = model.signatures.values()
            inputs, outputs = (
                [graph.get_tensor_by_name(model.graph.value(side[key]).name) for key in sorted(side)]
                for side in (signature.inputs, signature.outputs)
            )
            self._graph = graph, inputs, outputs
        return self._graph

    def _build(self, shapes: Mapping[str, Sequence[Any]]) -> Model:
        model = self._convert(precision=self._params.precision_mode, shapes=shapes, samples=self._samples)
        for note in self.report.notes:
            warnings.warn(note, RuntimeWarning, stacklevel=4)
        return model

    def _convert(self, **options: Any) -> Model:
        model, params = copy_model(self._original), self._params
        size, workspace = params.minimum_segment_size, params.max_workspace_size_bytes
        self.report = convert(
            model,
            min_segment_size=sys.maxsize if size == _NO_SEGMENTS else size,
            workspace_bytes=workspace
            if workspace and workspace < DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES
            else None,
            **options,
        )
        return model

    def _arrays(self, function: InputFunction, name: str) -> list[dict[str, Any]]:
        # Copies, since a generator may fill one buffer again and again.
        samples = [{key: np.array(value) for key, value in self._keyed(item).items()} for item in function()]
        if not samples:
            raise GraphpassError(f"{name} yields nothing")
        return samples

    def _keyed(self, item: Any) -> dict[str, Any]:
        """What an input function yields: a dict, a list in the order of the keys, or the only input."""
        if isinstance(item, Mapping):
            return self.bind((), item)
        return self.bind(item if isinstance(item, list | tuple) else [item], {})

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        inputs = dict(zip(self._inputs, positional)) | dict(named)
        if inputs.keys() != self._inputs.keys() or len(positional) + len(named) != len(inputs):
            raise GraphpassError(
                f"signature {self._key!r} takes the inputs {list(self._inputs)}, "
                f"not {len(positional)} by position and {list(named)} by name"
            )
        return inputs


class ConvertedFunction:
    """Takes the inputs by name, or in the order of their names, and gives a dict of TensorFlow tensors."""

    # Tells AutoGraph to call it as it is, inside a tf.function.
    autograph_info__ = None

    def __init__(self, conversion: _Conversion) -> None:
        self._conversion = conversion

    def __call__(self, /, *positional: Any, **named: Any) -> dict[str, Any]:
        return self._conversion.signature().call_with_tensors(self._conversion.bind(positional, named))

    @property
    def graph(self) -> Any:
        """The signature's nodes as a tf.Graph, in which each engine is a call. For reading only."""
        return self._conversion.graph()[0]

    @property
    def inputs(self) -> list[Any]:
        """The tensors of `graph`, in the order of their keys."""
        return self._conversion.graph()[1]

    @property
    def outputs(self) -> list[Any]:
        return self._conversion.graph()[2]

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, Any]]:
        return self._conversion.signature().structured_input_signature

    @property
    def structured_outputs(self) -> dict[str, Any]:
        return self._conversion.signature().structured_outputs


def _summary(report: ConversionReport, detailed: bool) -> Iterable[str]:
    for engine in report.engines:
        inputs, outputs = (
            ", ".join(f"{port.dtype}{port.shape}" for port in side)
            for side in (engine.inputs, engine.outputs)
        )
        yield f"{engine.name}: {len(engine.nodes)} nodes, {inputs} -> {outputs}, {'; '.join(engine.shapes)}"
    for entry in report.unconverted if detailed else ():
        yield f"left to TensorFlow: {len(entry.nodes)} {entry.op}: {entry.reason}"
    converted = sum(len(engine.nodes) for engine in report.engines)
    total = converted + sum(len(entry.nodes) for entry in report.unconverted)
    yield f"engines: {len(report.engines)}; ops converted: {converted} of {total}"
    yield "passes.trt.load runs the engines; tf.saved_model.load runs their native functions."


def _holds_only_a_result(folder: Path, original: Path) -> bool:
    """TF-TRT writes over an earlier result. Replacing the folder must not lose anything else."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]
    return (folder / "saved_model.pb").is_file() and all(
        any(map(file.is_relative_to, _WRITTEN_BY_SAVE)) or (original / file).exists() for file in files
    )
