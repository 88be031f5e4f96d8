"""A converter for Cross, the cross product, which graphpass would leave to TensorFlow.

graphpass trt MODEL -o OUT --plugin examples/custom_converter.py

Import this file before `passes.trt.load` too, so that engines can be built again there.
"""

from passes.ir import Node
from passes.trt import Net, Operand, Unsupported, converter


@converter("Cross")
def cross(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise Unsupported("its vectors are not known to have 3 elements")

    def rotated(x: Operand, steps: int) -> Operand:
        return net.take(x, net.constant([(index + steps) % 3 for index in range(3)], "int32"), axis=-1)

    return rotated(a, 1) * rotated(b, 2) - rotated(a, 2) * rotated(b, 1)
