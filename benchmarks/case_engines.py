"""Convert folders of cases, run their engines, and compare with TensorFlow. Exits with 1 if any differs.

Engines run on the network interpreter, or with --gpu on a GPU. Each is compared with its own native
function on the inputs that it really got, and the model's outputs with those that the case records.
--export writes each engine of a whole model as a case of its own, which needs no TensorFlow.
"""

import argparse
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import passes
from benchmarks.measure import write_results
from passes.formats import to_graph_def
from passes.ir import Array, Function, GraphpassError, Model
from passes.testing.backend import InterpreterBackend
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import Profile
from passes.trt.serving.backend import Backend, Executable
from passes.verify.native import fetch
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, difference, relative_error


@dataclass
class Call:
    """An engine's first call."""

    function: Function
    inputs: dict[str, Array]
    outputs: dict[str, Array]

    def graph(self) -> bytes:
        """A GraphDef that makes this call and nothing else."""
        model, graph = self.function.model, to_graph_def(self.function.model)
        needed = model.reachable_functions([self.function.name])
        for function in list(graph.library.function):
            function.attr.pop("_noinline", None)
            if function.signature.name not in needed:
                graph.library.function.remove(function)
        del graph.node[:]
        for name, value in zip(self.inputs, self.function.arguments):
            node = graph.node.add(name=name, op="Placeholder")
            node.attr["dtype"].type = int(value.dtype)
            node.attr["shape"].shape.SetInParent()
            for size in self.inputs[name].shape:
                node.attr["shape"].shape.dim.add(size=size)
        graph.node.add(name="engine", op=self.function.name, input=self.inputs)
        return bytes(graph.SerializeToString(deterministic=True))

    def expected(self) -> dict[str, Array]:
        model = passes.load(self.graph(), inputs=list(self.inputs), outputs=list(self.outputs))
        result = fetch(model, {f"{name}:0": array for name, array in self.inputs.items()}, list(self.outputs))
        if not isinstance(result, dict):
            raise GraphpassError(f"TensorFlow cannot run {self.function.name}: {result}")
        return result

    def export(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "graph.pb").write_bytes(self.graph())
        for name, array in self.inputs.items():
            np.save(folder / name, array)
        for index, array in enumerate(self.expected().values()):
            np.save(folder / f"out{index}", array)
        inputs = {f"{name}:0": f"{name}.npy" for name in self.inputs}
        case = {"graph": "graph.pb", "inputs": inputs, "outputs": list(self.outputs)}
        (folder / "case.json").write_text(json.dumps(case))


class Recording(InterpreterBackend):
    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        return _Recorded(super().load(plan, kernels, node, profile), node.function, self.calls)


class _Recorded:
    compilations = 0

    def __init__(self, engine: Executable, function: Function, calls: dict[str, Call]) -> None:
        self._engine, self._function, self._calls = engine, function, calls
        self.compiled_kernels = engine.compiled_kernels

    def enqueue(self, job: Any, inputs: Sequence[Any]) -> list[Any]:
        outputs = self._engine.enqueue(job, inputs)
        given = {f"in{index}": np.array(array) for index, array in enumerate(inputs)}
        made = {f"engine:{index}": np.array(array) for index, array in enumerate(outputs)}
        self._calls.setdefault(self._function.name, Call(self._function, given, made))
        return outputs


def _load(folder: Path, case: dict[str, Any]) -> tuple[Model, dict[str, str], dict[str, str]]:
    """The model, and the keys by which its signature knows the tensors that go in and come out."""
    if case["graph"] != "saved_model":
        model = passes.load(folder / case["graph"], inputs=list(case["inputs"]), outputs=case["outputs"])
        names = [*case["inputs"], *case["outputs"]]
        keys = {name: model.graph.value(name).name.removesuffix(":0") for name in names}
        return model, keys, keys
    model = passes.load(folder / "saved_model", tags=case["tags"], signature=case["signature"])
    signature = model.signatures[case["signature"]]
    inputs, outputs = ({v: k for k, v in side.items()} for side in (signature.inputs, signature.outputs))
    return model, inputs, outputs


def check(folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    case = json.loads((folder / "case.json").read_text())
    row: dict[str, Any] = {"case": folder.name, "engines": 0, "error": 0.0, "faults": []}
    model, input_keys, output_keys = _load(folder, case)
    report = passes.trt.convert(
        model, precision=arguments.precision, min_segment_size=arguments.min_segment_size
    )
    row["engines"] = len(report.engines)
    row["faults"] += {each.reason for each in report.unconverted if "failed to build" in each.reason}
    if not report.engines:
        return row

    recording = Recording()
    backend: Backend | None = None if arguments.gpu else recording
    served = passes.trt.load(model, build_new_shapes=True, backend=backend)
    feeds = {input_keys[name]: np.load(folder / file) for name, file in case["inputs"].items()}
    feeds = {key: array.astype(object) if array.dtype.kind == "S" else array for key, array in feeds.items()}
    results = served.signatures[case.get("signature", "serving_default")](**feeds)
    row["engine_calls"] = served.statistics.engine_calls
    row["faults"] += [reason for reason in served.statistics.reasons if "a tensor is empty" not in reason]

    compared = [
        (name, np.load(folder / f"out{index}.npy"), results[output_keys[name]])
        for index, name in enumerate(case["outputs"])
    ]
    for name, call in recording.calls.items():
        compared += [(name, want, call.outputs[key]) for key, want in call.expected().items()]
        if arguments.export and case.get("whole_model"):
            call.export(arguments.export / f"{folder.name}-{name.rpartition('_')[2]}")
    is_exact = arguments.precision == "fp32" and not arguments.gpu
    tolerance = None if is_exact else Tolerance(ENGINE_TOLERANCES[arguments.precision], 1e-6)
    for name, want, got in compared:
        got = np.array(got.tolist(), want.dtype).reshape(got.shape) if got.dtype == object else got
        if (how := difference(want, got, tolerance)) is not None:
            row["faults"].append(f"{name} {how}")
        else:
            row["error"] = max(row["error"], relative_error(want, got))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.case_engines", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of them")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--min-segment-size", type=int, default=3)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--export", type=Path, metavar="DIR")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    files = sorted(file for folder in arguments.folders for file in folder.rglob("case.json"))
    if not files:
        print("skipped: there are no cases")
        return

    rows = []
    for file in files:
        start = time.perf_counter()
        try:
            row = check(file.parent, arguments)
        except GraphpassError as error:
            if json.loads(file.read_text()).keys() & {"may_refuse", "node"}:
                continue
            row = {"case": file.parent.name, "engines": 0, "error": 0.0, "faults": [str(error)]}
        if row["engines"] or row["faults"]:
            rows.append(row | {"seconds": round(time.perf_counter() - start, 1)})
            verdict = "; ".join(row["faults"]) or f"ok, error {row['error']:.1e}"
            print(f"{row['case']}, {row['engines']} engines: {verdict}", flush=True)
            if arguments.output:
                write_results(arguments.output, rows, precision=arguments.precision, on_gpu=arguments.gpu)
    failed, engines = sum(bool(row["faults"]) for row in rows), sum(row["engines"] for row in rows)
    print(f"{len(rows)} of {len(files)} cases have {engines} engines; {failed} failed")
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()
