"""The two routes to a TensorRT plan. Both plans run in graphpass's runtime, with CUDA graph replay."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import passes
import passes.trt
from benchmarks.peers.runner import Runner, Task
from passes.ops.flops import flop_count
from passes.trt.engines.node import find_engines
from passes.trt.engines.settings import EngineSettings
from passes.trt.engines.specialize import specialize
from passes.trt.runtime import Engine

_OVERHEAD_PAIRS = 200


def _overhead_microseconds(call: Callable[[], object], bare: Callable[[], object]) -> float:
    """The median of the differences between neighbouring calls, in which the GPU's drift cancels."""
    pairs = [timeit.timeit(call, number=1) - timeit.timeit(bare, number=1) for _ in range(_OVERHEAD_PAIRS)]
    return round(1e6 * statistics.median(pairs), 1)


def _runner(plan: Any, task: Task, **facts: float) -> Runner:
    engine = Engine(plan)
    on_host = task.inputs
    on_device = engine.queue.to_device(on_host)
    bare = engine.bare(on_device)

    def profile() -> dict[str, Any]:
        layers = {"layers_ms": engine.layer_milliseconds(on_device)} if task.profile_layers else {}
        return {
            "back_to_back_ms": round(bare.milliseconds(), 4),
            "overhead_us": _overhead_microseconds(lambda: engine(on_device), bare),
            **facts,
            **layers,
        }

    return Runner(
        {"device": lambda: engine(on_device)[0], "host": lambda: engine(on_host)[0], "bare": bare}, profile
    )


def convert(task: Task) -> tuple[Any, float]:
    """The plan, and the billions of operations in a call of the model as TensorFlow has it."""
    fusions = passes.Pipeline("engine").remove(task.without) if task.without else "engine"
    model = passes.load(task.model.saved_model)
    shapes = {task.model.info["input"]: [task.inputs.shape]}
    passes.trt.convert(model, precision="fp16", shapes=shapes, require_full=True, fusions=fusions)
    (engine,) = find_engines(model)
    (plan,) = engine.plans
    nodes = specialize(engine.function, plan.profile, EngineSettings(pipeline="")).body
    return plan.read(), round(sum(map(flop_count, nodes)) / 1e9, 2)


def graphpass(task: Task) -> Runner:
    plan, gigaflop = convert(task)
    return _runner(plan, task, gigaflop=gigaflop)


def onnx(task: Task) -> Runner:
    from benchmarks.peers.onnx_plan import build_plan

    return _runner(build_plan(task.onnx_folder, task.model, task.batch), task)
