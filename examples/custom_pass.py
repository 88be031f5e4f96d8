"""A pass of your own, which test_custom_pass.py tests.

graphpass optimize MODEL -o OUT --plugin custom_pass.py --pipeline default,fuse-subtraction --verify
"""

from passes import Const, Declined, Op, register_pass, rule


@register_pass("fuse-subtraction")
@rule(Op("Add|AddV2", "a", Op("Mul", "b", Const("factor", equal_to=-1), single_use=True)))
def fuse_subtraction(build, a, b, factor):
    """Turn a + b * -1 into a - b."""
    if factor.ndim > 0:
        return Declined("the factor may broadcast the result")
    if a.dtype.is_complex:
        return Declined("a complex product turns infinity into NaN")
    return build.op("Sub", a, b)
