"""The pass that lets a new server start warm."""

from passes.ir import Model
from passes.manager import Context, register_pass
from passes.trt.serving import kernels


@register_pass("compile-kernels", after=("build-engines",))
def compile_kernels(model: Model, context: Context, *, device: int = 0) -> None:
    """Compile the plans on a GPU and store the kernels, which a server on the same kind of GPU then loads.

    Example: BERT's general plan is ready when it loads, where compiling it would take 15 seconds.
    """
    context.note(f"the model carries {kernels.compile_kernels(model, device):,} bytes of compiled kernels")
