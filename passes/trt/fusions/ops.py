"""Ops that exist only inside an engine's private copy of its segment."""

from passes.ir import Node
from passes.ir.opdefs import define_private_op
from passes.ops.registry import PartialShape, shape_rule

# (x - mean) / sqrt(variance + epsilon) * scale + shift, with the moments taken over `axes`.
NORMALIZE = "_EngineNormalize"
GELU = "_EngineGelu"

define_private_op(NORMALIZE, ["x", "scale", "shift"], {"axes": "list(int)", "epsilon": "float"})
define_private_op(GELU, ["x"], {"approximate": "bool"})


@shape_rule(NORMALIZE, GELU)
def _same_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape
