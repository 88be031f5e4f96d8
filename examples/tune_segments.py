"""A pass between `outline-segments` and `build-engines`, which edits the segments.

graphpass optimize MODEL -o OUT --plugin examples/tune_segments.py \\
    --pipeline 'default,outline-segments,tune-segments,choose-precision{precision=fp16},build-engines'
"""

import contextlib
import itertools

import passes


@passes.register_pass("tune-segments", after=("outline-segments",), before=("build-engines",))
def tune_segments(model, *, min_share: float = 0.05):
    """Leave small segments to TensorFlow, join the others where they can be, and keep Exp in float32."""
    for segment in passes.trt.segments(model):
        if segment.share < min_share:
            segment.dissolve(f"it has under {min_share:.0%} of the arithmetic")

    for first, second in itertools.combinations(passes.trt.segments(model), 2):
        # Raises if one has been merged already, or if other nodes run between them.
        with contextlib.suppress(passes.GraphpassError):
            first.merge(second)

    for segment in passes.trt.segments(model):
        if any(node.op == "Exp" for node in segment.nodes):
            segment.precision = "fp32"
