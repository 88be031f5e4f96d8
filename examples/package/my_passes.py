"""The module behind the entry point. Importing it registers a pass and a pipeline."""

from passes import Declined, Op, register_pass, register_pipeline, rule


@register_pass("fuse-squared-difference")
@rule(Op("Square", Op("Sub", "a", "b", single_use=True)))
def fuse_squared_difference(build, a, b):
    """Turn (a - b) ** 2 into one op."""
    if not a.dtype.is_floating:
        return Declined("SquaredDifference conjugates complex numbers and lacks some integer types")
    return build.op("SquaredDifference", a, b)


register_pipeline("mine", "default,fuse-squared-difference", "The default pipeline, and our own fusion.")
