"""Leave placement to TensorFlow."""

from passes.ir import Model
from passes.ir.semantics import is_protected
from passes.manager import Context, register_pass


@register_pass("strip-devices")
def strip_devices(model: Model, context: Context) -> None:
    """Clear the device and the colocation of every node outside TPU clusters.

    Results change only as far as another device's kernels round differently.

    Example: a graph saved with `/job:worker/device:GPU:3` on its nodes runs on any machine.
    """
    for graph in model.graphs:
        for node in graph:
            if (node.device or "_class" in node.attrs) and not is_protected(node):
                node.set_device("")
                node.remove_attr("_class")
                context.fired("device", node.name)
