"""Storing compiled kernels in a converted model, so that a new server starts warm."""

from passes.formats.graphdef.attachments import NAMES_ATTR
from passes.ir import GraphpassError, Model
from passes.trt.engines.node import find_engines
from passes.trt.serving import disk, keys
from passes.trt.serving.backend import GpuBackend
from passes.trt.serving.plans import read_plan
from passes.trt.serving.statistics import Fallback


def compile_kernels(model: Model, device: int = 0) -> int:
    """Compiles the plans of a converted model on a GPU, and attaches the kernels. Gives their size in bytes.

    `load` uses them on the same kind of GPU, CUDA version and TensorRT, and ignores them elsewhere. Kernels
    that the model has for other GPUs stay. The full TensorRT's plans hold their kernels, so it adds none.
    """
    backend = GpuBackend(device)
    try:
        identity = backend.identity
    except Fallback as missing:
        raise GraphpassError(f"compiling kernels needs a GPU: {missing}") from None
    engines = find_engines(model)
    names: dict[str, str] = {}
    entries: dict[str, bytes] = {}
    for engine in engines:
        for file, plan in {plan.file: plan for plan in engine.plans if plan.file not in names}.items():
            content = read_plan(plan)
            names[file] = keys.kernels_name(content, identity)
            # A plan's profiles share one cache of kernels, for as long as one of them is loaded.
            loaded = [backend.load(content, None, engine, p.profile) for p in engine.plans if p.file == file]
            if kernels := loaded[0].compiled_kernels():
                entries[names[file]] = disk.packed(kernels)
    model.attachments.update({name: memoryview(entry).toreadonly for name, entry in entries.items()})
    for engine in engines:
        added = [names[plan.file].encode() for plan in engine.plans if names[plan.file] in entries]
        engine.node.set_attr(
            NAMES_ATTR, list(dict.fromkeys([*engine.node.attrs.get(NAMES_ATTR, ()), *added]))
        )
    return sum(map(len, entries.values()))
