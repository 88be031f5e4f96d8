"""Variables, lists and arrays of tensors, tables and random numbers."""

from passes.ir import Node, ShapeAttr, Value
from passes.ops.families.indexing import gathered_shape
from passes.ops.families.sources import declared_shape
from passes.ops.registry import CannotEvaluate, PartialShape, require, shape_rule
from passes.ops.sizes import Size, Sizes, elements_of, known_int, same_shape, shape_of, with_rank

_UPDATES_REFERENCE = """
    AssignAdd AssignSub ScatterAdd ScatterSub ScatterUpdate ApplyAdagrad ApplyAdam ApplyGradientDescent
    ApplyMomentum
"""
_RANDOM = """
    RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal ParameterizedTruncatedNormal
    StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformV2
    StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessTruncatedNormal StatelessTruncatedNormalV2
"""
_SCALAR = """
    HashTableV2 LookupTableSizeV2 MutableHashTableV2 StatelessRandomGetAlg TensorArrayScatterV3
    TensorArraySizeV3 TensorArraySplitV3 TensorArrayWriteV3 TensorListLength VarIsInitializedOp
"""


@shape_rule(*_SCALAR.split())
def scalar_shape(node: Node) -> PartialShape:
    return ()


def _held_shape(handle: Value) -> PartialShape:
    return None if handle.handle is None else handle.handle[1].dims


def _held_sizes(handle: Value) -> Sizes:
    if (sizes := _held_shape(handle)) is None:
        raise CannotEvaluate("the rank of what it holds is unknown")
    return sizes


@shape_rule("VarHandleOp")
def variable_handle_shape(node: Node) -> PartialShape:
    node.output.handle = (node.attr("dtype"), node.attr("shape"))
    return ()


@shape_rule("ReadVariableOp")
def read_shape(node: Node) -> PartialShape:
    return _held_shape(node.inputs[0])


@shape_rule("VariableShape")
def variable_shape_shape(node: Node) -> PartialShape:
    sizes = _held_shape(node.inputs[0])
    return (None if sizes is None else len(sizes),)


@shape_rule("ResourceGather")
def resource_gather_shape(node: Node) -> PartialShape:
    require(node.attr("batch_dims") >= 0, "batch_dims is negative")
    return gathered_shape(
        node, _held_sizes(node.inputs[0]), shape_of(node.inputs[1]), node.attr("batch_dims")
    )


@shape_rule("VariableV2", "Variable")
def reference_variable_shape(node: Node) -> PartialShape:
    aliases = [node.output]
    for alias in aliases:
        for user, position in alias.uses:
            require(user.op != "Assign" or position or user.attr("validate_shape"), "it may be reshaped")
            aliases += [value for value in user.outputs if value.is_ref and value not in aliases]
    sizes = declared_shape(node)
    # Each reading sees the variable anew, so only a size that is fixed can be shared between readers.
    return None if sizes is None or None in sizes or (node.op == "Variable" and not sizes) else sizes


@shape_rule("Assign", *_UPDATES_REFERENCE.split())
def updated_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


def _element_shape(value: Value) -> PartialShape:
    """What an operand says of a list's elements; -1 is an unknown size or, as a scalar, an unknown rank."""
    if value.rank != 1 or not isinstance(shape_of(value)[0], int):
        return None
    return tuple(None if size == -1 else size for size in elements_of(value))


# The position of the operand that says what shape the new list's elements have.
_NEW_LIST = {
    "EmptyTensorList": 0,
    "TensorListFromTensor": 1,
    "TensorListReserve": 0,
    "TensorListScatter": 2,
    "TensorListScatterV2": 2,
    "TensorListSplit": 1,
}


@shape_rule(*_NEW_LIST)
def new_list_shape(node: Node) -> PartialShape:
    declared = _element_shape(node.inputs[_NEW_LIST[node.op]])
    node.output.handle = (node.attr("element_dtype"), ShapeAttr.of(declared))
    return ()


@shape_rule(
    "TensorListSetItem", "TensorListPushBack", "TensorListResize", "TensorListScatterIntoExistingList"
)
def changed_list_shape(node: Node) -> PartialShape:
    node.output.handle = node.inputs[0].handle
    return ()


@shape_rule("TensorListGetItem")
def list_item_shape(node: Node) -> PartialShape:
    declared = ShapeAttr.of(_element_shape(node.inputs[2])).dims
    return same_shape([_held_shape(node.inputs[0]), declared])


@shape_rule("TensorListPopBack")
def list_pop_shape(node: Node) -> list[PartialShape]:
    node.output.handle = node.inputs[0].handle
    return [(), _held_shape(node.inputs[0])]


@shape_rule("TensorListStack", "TensorListGather")
def list_stack_shape(node: Node) -> PartialShape:
    count: Size
    if node.op == "TensorListGather":
        (count,) = with_rank(node.inputs[1], 1)
    else:
        count = node.attr("num_elements") if node.attr("num_elements") >= 0 else None
    item = same_shape([_held_shape(node.inputs[0]), _element_shape(node.inputs[-1])])
    return None if item is None else (count, *item)


@shape_rule("TensorListConcatV2")
def list_concat_shape(node: Node) -> list[PartialShape]:
    # The op ignores the first size of the shape that it is given.
    given = [_held_shape(node.inputs[0]), _element_shape(node.inputs[1])]
    return [same_shape([(None, *shape[1:]) if shape else None for shape in given]), (None,)]


@shape_rule("TensorArrayV3")
def new_array_shape(node: Node) -> list[PartialShape]:
    node.output.handle = (node.attr("dtype"), node.attr("element_shape"))
    return [(2,), ()]


@shape_rule("TensorArrayReadV3")
def array_item_shape(node: Node) -> PartialShape:
    return _held_shape(node.inputs[0])


@shape_rule("TensorArrayGatherV3")
def array_gather_shape(node: Node) -> PartialShape:
    item = same_shape([_held_shape(node.inputs[0]), node.attr("element_shape").dims])
    return None if item is None else (*with_rank(node.inputs[1], 1), *item)


@shape_rule("LookupTableFindV2")
def lookup_shape(node: Node) -> PartialShape:
    return node.inputs[1].shape if node.inputs[2].shape == () else None


@shape_rule(*_RANDOM.split())
def random_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[0])


@shape_rule("RandomGamma", "RandomPoissonV2")
def parameterized_random_shape(node: Node) -> PartialShape:
    return (*elements_of(node.inputs[0]), *shape_of(node.inputs[1]))


@shape_rule("RandomShuffle")
def shuffled_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@shape_rule("Multinomial", "StatelessMultinomial")
def multinomial_shape(node: Node) -> PartialShape:
    return (with_rank(node.inputs[0], 2)[0], known_int(node.inputs[1]))


@shape_rule("StatelessRandomGetKeyCounter")
def key_counter_shape(node: Node) -> list[PartialShape]:
    return [(1,), (2,)]
