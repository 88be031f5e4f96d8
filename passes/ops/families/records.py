"""Strings, parsed examples and encoded images."""

import functools

import numpy as np

from passes.ir import Array, Node
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.sizes import same_shape, shape_of, with_rank

_ON_EACH_STRING = """
    DecodeBase64 EncodeBase64 RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace StringLength
    StringLower StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber
    StringUpper
"""


@shape_rule(*_ON_EACH_STRING.split())
def unchanged_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@shape_rule("BoostedTreesBucketize")
def bucket_shapes(node: Node) -> list[PartialShape]:
    return [value.shape if value.rank == 1 else None for value in node.inputs[: len(node.outputs)]]


@shape_rule("ShardedFilename", "HistogramSummary", "MergeSummary", "ScalarSummary", "StringFormat")
def scalar_shape(node: Node) -> PartialShape:
    return ()


@shape_rule("StringJoin")
def join_shape(node: Node) -> PartialShape:
    shapes = [value.shape for value in node.inputs if value.shape != ()]
    return same_shape(shapes) if shapes else ()


@kernel("StringJoin")
def join(node: Node, *parts: Array) -> Array:
    require(len({x.shape for x in parts} - {()}) <= 1, "the shapes differ")
    separator = np.array(node.attr("separator").encode(errors="surrogateescape"), object)
    return functools.reduce(lambda a, b: np.asarray(np.asarray(a + separator, object) + b, object), parts)


@shape_rule("ParseExample", "ParseExampleV2")
def example_shapes(node: Node) -> list[PartialShape]:
    is_first_version = node.op == "ParseExample"
    batch = with_rank(node.inputs[0], 1) if is_first_version else shape_of(node.inputs[0])
    rank, sparse = len(batch) + 1, node.attr("Nsparse" if is_first_version else "num_sparse")
    counts = [value.own_size(0) for value in node.outputs[:sparse]]
    return [
        *((count, rank) for count in counts),
        *((count,) for count in counts),
        *[(rank,)] * sparse,
        *((*batch, *shape.dims) for shape in node.attr("dense_shapes")),
    ]


@shape_rule("StringSplit", "StringSplitV2")
def split_shapes(node: Node) -> list[PartialShape]:
    count = node.output.own_size(0)
    return [(count, 2), (count,), (2,)]


@shape_rule("DecodeRaw")
def raw_shape(node: Node) -> PartialShape:
    return (*shape_of(node.inputs[0]), None)


@shape_rule("DecodeJpeg", "DecodePng")
def image_shape(node: Node) -> PartialShape:
    return None, None, node.attr("channels") or None
