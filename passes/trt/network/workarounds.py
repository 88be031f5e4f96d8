"""Every fault of TensorRT that networks are shaped to avoid, with the releases that have it.

Each workaround names its fault, and is skipped where `applies` is false.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bindings import tensorrt
from passes.trt.network.operand import Operand, channels_first

_Release = tuple[int, ...]
_RTX_1_4 = (1, 4)


@dataclass(frozen=True)
class Fault:
    """Releases are TensorRT-RTX's. Any other, and the full TensorRT, is assumed to have the fault too."""

    seen_in: _Release
    # The first release that was shown not to have it.
    fixed_in: _Release | None = None

    @property
    def applies(self) -> bool:
        if self.fixed_in is None or not tensorrt.is_rtx():
            return True
        return tuple(map(int, tensorrt.library().__version__.split(".")[:3])) < self.fixed_in


# Wrong results

# One row times a batch of matrices is wrong once a scalar operation is fused after it.
ONE_ROW_PRODUCT = Fault(_RTX_1_4)
# A convolution with no bias takes a later addition for its bias, even from beyond a Relu6.
MISSING_BIAS = Fault(_RTX_1_4)
# A clip loses its upper bound when it is fused with a convolution and with what follows.
FUSED_CLIP = Fault(_RTX_1_4)
# A convolution writes straight into a padded or concatenated image, at the wrong places.
CONVOLUTION_IN_PLACE = Fault(_RTX_1_4)
# A reduction across rows of 2 to 7 elements is wrong if earlier work along each row is fused into it.
SHORT_ROWS = Fault(_RTX_1_4)
# A reduction is wrong if the work fused into it reads one computed tensor at two places, as IoU does.
TWO_READS = Fault(_RTX_1_4)
# A loop loses its updates if it concatenates a variable along an axis of unknown size and cuts it back.
SLIDING_VARIABLE = Fault(_RTX_1_4)
# A loop variable that starts from a reshaped, indexed or reduced tensor is read in that one's former shape.
RESHAPED_VARIABLE = Fault(_RTX_1_4)
# A constant and a broadcast number change places when they are folded: 7 - fill(2) gives -5.
SWAPPED_OPERANDS = Fault(_RTX_1_4)
# Two like products whose rows follow from the inputs' sizes in different ways share what they set up for each
# size. One is wrong, or fails to launch, when it has as many rows as the other had in an earlier call.
TWIN_PRODUCTS = Fault(_RTX_1_4)
# With unknown sizes, a conditional may spoil other outputs, read outside its memory or fail to launch.
DYNAMIC_CONDITIONAL = Fault(_RTX_1_4)
# A transposed convolution that is 3-D, or whose stride exceeds its filter, is wrong or does not load.
TRANSPOSED_CONVOLUTION = Fault(_RTX_1_4)
# A cast from an integer to float32 and back is dropped, and its rounding with it.
CAST_ROUND_TRIP = Fault(_RTX_1_4)
# An INT8 product holds its unscaled sums in its output type, where float16 overflows.
INT8_SUMS = Fault(_RTX_1_4)
# A matrix product is wrong, or does not load, if fused with the casts and concatenation before another.
CHAINED_PRODUCTS = Fault(_RTX_1_4)
# Deep in a network of attention that is not fused, a softmax over an unknown length is wrong.
LATE_SOFTMAX = Fault(_RTX_1_4)
# CUDA's assembler drops the sign of an int32 in `min(min(-a, b), c)`, and likewise for maxima.
DROPPED_NEGATION = Fault(_RTX_1_4)

# Failures to build or load

# The builder ends the process on an empty tensor.
EMPTY_TENSOR = Fault(_RTX_1_4)
# It also does on a select by one condition for all elements, between two results that it finds equal.
EQUAL_CHOICES = Fault(_RTX_1_4)
# Transposed convolutions do not build in bfloat16, and depthwise ones may not load.
BFLOAT16_CONVOLUTION = Fault(_RTX_1_4)
# A loop that casts each row of a masked input to 16 bits does not build.
CAST_IN_LOOP = Fault(_RTX_1_4)
# A matrix product that is fused with a cast to an integer type does not load.
PRODUCT_TO_INTEGER = Fault(_RTX_1_4)
# A loop with `x & False` or `x | True`, as in the beam search of transformers, does not build.
CONSTANT_CONNECTIVE = Fault(_RTX_1_4)
# A loop that carries a boolean may not load.
BOOLEAN_VARIABLE = Fault(_RTX_1_4)


def crosses_short_rows(x: Operand, axes: Sequence[int]) -> bool:
    """Whether reducing the axes risks SHORT_ROWS. Dynamic shapes, and pooling many channels, do not."""
    *outer, row = [axis for axis in x.layout if x.shape[axis] != 1] or [0]
    is_pooling = x.rank == 4 and x.layout == channels_first(4) and sorted(axes) == [1, 2] and x.shape[3] != 1
    is_at_risk = SHORT_ROWS.applies and None not in x.shape and not is_pooling
    return is_at_risk and x.shape[row] in range(2, 8) and not set(axes).isdisjoint(outer)
