"""Writing one signature of a model into a Triton model repository."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from google.protobuf import text_encoding

from bindings import tensorrt
from passes import formats
from passes.formats.files import output
from passes.ir import DType, GraphpassError, Model, ShapeAttr, Value
from passes.ops import infer_shapes
from passes.trt.engines.node import EngineNode, find_engines
from passes.trt.engines.ports import signature_ports
from passes.trt.segmentation.host_checks import HOST_ATTR
from passes.trt.segmentation.search import running_nodes

_MARK = "# Written by graphpass export.\n"
_MODEL_PY = "from passes.server.triton_backend import TritonPythonModel  # noqa: F401\n"
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_TYPES = {
    **{DType[name]: name for name in "BOOL STRING INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()},  # noqa: SIM905
    **{DType.FLOAT16: "FP16", DType.FLOAT32: "FP32", DType.FLOAT64: "FP64"},
}


def _is_export(folder: Path) -> bool:
    config = folder / "config.pbtxt"
    return config.is_file() and config.read_bytes().startswith(_MARK.encode())


_EXPORT = output.OutputKind("a model that graphpass exported", _is_export)


def export(
    model: Model,
    key: str,
    repository: Path,
    name: str,
    *,
    max_batch_size: int = 0,
    as_plan: bool = False,
    force: bool = False,
) -> list[Path]:
    """Returns the folders that were written. The repository's other models stay as they are.

    With a `max_batch_size`, Triton batches requests dynamically.
    """
    if not _NAME.fullmatch(name):
        raise GraphpassError(f"{name!r} cannot name a model: use letters, digits, '_', '-' and '.'")
    infer_shapes(model.graph)
    signature = model.signatures[key]
    inputs, outputs = (
        {port: model.graph.value(each) for port, each in side.items()}
        for side in (signature.inputs, signature.outputs)
    )
    interface = f"max_batch_size: {max_batch_size}\n" + _ports(inputs, outputs, max_batch_size)
    batching = "dynamic_batching {}\n" if max_batch_size else ""
    folders = [repository / each for each in ([f"{name}_plan", name] if as_plan else [name])]
    origin = formats.origin_of(model)
    for folder in folders:
        output.check_output(folder, origin.files, force=force, kind=_EXPORT)

    if as_plan:
        engine, names = _lone_engine(model, key)
        own = [
            {names[side][port]: value for port, value in each.items()}
            for side, each in enumerate((inputs, outputs))
        ]
        ports = _ports(own[0], own[1], max_batch_size)
        profiles = ", ".join(f'"{plan.index}"' for plan in engine.plans if plan.file == engine.plans[0].file)
        config = f'platform: "tensorrt_plan"\nmax_batch_size: {max_batch_size}\n{ports}{batching}'
        config += f"instance_group {{ kind: KIND_GPU profile: [{profiles}] }}\n"
        # A plan names its tensors by position, and an ensemble gives them the signature's keys.
        ensemble = f'platform: "ensemble"\n{interface}' + _one_step(folders[0].name, *names)
        with _version(folders[0], config, force) as plan, _version(folders[1], ensemble, force):
            (plan / "model.plan").write_bytes(engine.plans[0].read())
        return folders

    file = "saved_model" if formats.saves_as_saved_model(model, "saved_model") else "graph.pb"
    parameters = {
        "model": file,
        "signature": key,
        "tags": json.dumps(origin.tags if file == "saved_model" else None),
    }
    config = f'backend: "python"\n{interface}{batching}' + "".join(
        f'parameters {{ key: "{each}" value {{ string_value: {_quoted(text)} }} }}\n'
        for each, text in parameters.items()
    )
    with _version(folders[0], config, force) as version:
        (version / "model.py").write_text(_MODEL_PY)
        model.save(version / file)
    return folders


@contextlib.contextmanager
def _version(folder: Path, config: str, force: bool) -> Iterator[Path]:
    """The folder of version 1, which takes its place with its configuration on a clean exit."""
    with output.staged(folder, force=force) as staged:
        (staged / "1").mkdir(parents=True)
        (staged / "config.pbtxt").write_text(_MARK + config, encoding="utf-8")
        yield staged / "1"


def _quoted(text: str) -> str:
    return f'"{text_encoding.CEscape(text.encode(), as_utf8=False)}"'


def _ports(inputs: Mapping[str, Value], outputs: Mapping[str, Value], max_batch_size: int) -> str:
    sides = ("input", inputs), ("output", outputs)
    return "".join(
        _port(kind, key, value, bool(max_batch_size)) for kind, side in sides for key, value in side.items()
    )


def _port(kind: str, key: str, value: Value, is_batched: bool) -> str:
    if value.dtype not in _TYPES:
        raise GraphpassError(f"the {kind} {key!r} is {value.dtype}, which Triton does not serve")
    if (dims := ShapeAttr.of(value.shape).dims) is None:
        raise GraphpassError(f"Triton needs the rank of the {kind} {key!r}: give the inputs' with --shape")
    if is_batched and dims[:1] != (None,):
        raise GraphpassError(
            f"requests cannot be batched: the first size of the {kind} {key!r} is fixed or missing"
        )
    sizes = [-1 if size is None else size for size in dims[is_batched:]]
    # Triton has no scalars, except as the rows of a batch.
    shape = f"dims: {sizes or [1]}" + (" reshape { shape: [] }" if is_batched and not sizes else "")
    return f"{kind} {{ name: {_quoted(key)} data_type: TYPE_{_TYPES[value.dtype]} {shape} }}\n"


def _one_step(model: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> str:
    maps = [
        f'  {kind}_map {{ key: "{tensor}" value: {_quoted(key)} }}\n'
        for kind, side in (("input", inputs), ("output", outputs))
        for key, tensor in side.items()
    ]
    return (
        f'ensemble_scheduling {{ step {{\n  model_name: "{model}" model_version: -1\n{"".join(maps)}}} }}\n'
    )


def _lone_engine(model: Model, key: str) -> tuple[EngineNode, Sequence[dict[str, str]]]:
    """With the name in its plan of each input, and of each output, of the signature."""
    signature = model.signatures[key]
    running = set(running_nodes(model, signature.outputs.values()))
    engines = [engine for engine in find_engines(model) if engine.node in running]
    advice = "; the Python backend serves any model"
    if (
        len(engines) != 1
        or not engines[0].plans
        or any(node.op == "Assert" or HOST_ATTR in node.attrs for node in running)
    ):
        raise GraphpassError(
            f"a tensorrt_plan needs a signature that is one built engine, with no checks{advice}"
        )
    (engine,) = engines
    if tensorrt.is_rtx_version(engine.plans[0].tensorrt):
        raise GraphpassError(
            f"Triton's TensorRT backend cannot load a plan of {engine.plans[0].tensorrt}{advice}"
        )
    names = [
        {keys[key]: f"{kind}_{position}" for position, keys in enumerate(side) if key in keys}
        for kind, side in zip(("input", "output"), signature_ports(engine.node))
    ]
    if [set(side) for side in names] != [set(signature.inputs), set(signature.outputs)] or len(
        names[0]
    ) != len(engine.node.inputs):
        raise GraphpassError(f"the signature computes more than its engine does{advice}")
    return engine, names
