import pytest
from tensorflow.compiler.xla.xla_data_pb2 import OpSharding

from passes.ir import GraphpassError
from passes.ir.schema import message_class
from passes.tpu_partition.sharding import decode


def tiled(dims, **fields):
    return OpSharding(type=OpSharding.OTHER, tile_assignment_dimensions=dims, **fields).SerializeToString()


def named(sizes, axes, **fields):
    """`axes` lists the mesh axes that cut each axis of the tensor."""
    mesh = {"axes": [{"size": size} for size in sizes]}
    dims = [{"axes": [a if isinstance(a, dict) else {"mesh_axis_index": a} for a in each]} for each in axes]
    proto = message_class("xla.OpSharding")(named_sharding={"mesh": mesh, "dim_shardings": dims, **fields})
    return proto.SerializeToString()


MAXIMAL = OpSharding(type=OpSharding.MAXIMAL, tile_assignment_dimensions=[1], tile_assignment_devices=[3])
MINOR_HALF = {"mesh_axis_index": 0, "sub_axis_info": {"pre_size": 2, "size": 2}}
FORMS = {
    "{replicated}": [b"", named([2], [[], []])],
    "{maximal device=3}": [MAXIMAL.SerializeToString(), b'{maximal device=3 metadata={op_name="a"}}'],
    "{devices=[2,2]0,2,1,3}": [
        tiled([2, 2], tile_assignment_devices=[0, 2, 1, 3]),
        tiled([2, 2], iota_reshape_dims=[2, 2], iota_transpose_perm=[1, 0]),
        b"{devices=[2,2]<=[2,2]T(1,0)}",
        named([2, 2], [[1], [0]]),
    ],
    "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}": [
        tiled([2, 1, 2], tile_assignment_devices=[1, 0, 3, 2], replicate_on_last_tile_dim=True),
        tiled([2, 1, 2], iota_reshape_dims=[4], last_tile_dims=[OpSharding.REPLICATED]),
        b"{devices=[2,1,2]<=[4] last_tile_dims={replicated}}",
        named([2, 2], [[0], []]),
    ],
    "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}": [named([4], [[MINOR_HALF]])],
    "{manual}": [
        tiled([1, 2], tile_assignment_devices=[0, 1], last_tile_dims=[OpSharding.MANUAL]),
        named([2], [[]], manual_axes=[{}]),
    ],
    "{{replicated}, {maximal device=3}}": [
        OpSharding(type=OpSharding.TUPLE, tuple_shardings=[OpSharding(), MAXIMAL]).SerializeToString()
    ],
}


@pytest.mark.parametrize("text", FORMS)
def test_every_form_of_a_sharding_reads_the_same(text):
    assert str(decode(text.encode())) == text
    assert {decode(form) for form in FORMS[text]} == {decode(text.encode())}


def test_tensorflow_reads_what_is_written():
    written = decode(b"{devices=[2,1,2]<=[4] last_tile_dim_replicate}").serialized()
    assert written == tiled([2, 1, 2], tile_assignment_devices=range(4), replicate_on_last_tile_dim=True)
    assert decode(b"{replicated}").serialized() == b""


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"\xff\xff", "neither"),
        (b"{devices=[2]0,1", "neither"),
        (b"{{replicated} x}", "neither"),
        (b"{devices=[2,2]<=[4]T(1,0)}", "neither"),
        (named([2], [[5]]), "neither"),
        (tiled([2, 2], tile_assignment_devices=[0, 1, 2]), "does not fit its 3 cores"),
        (tiled([2], tile_assignment_devices=[1, 1]), "twice"),
        (tiled([2**40], iota_reshape_dims=[2**40]), "1 to 65536 cores"),
    ],
)
def test_a_malformed_sharding_is_refused(raw, message):
    with pytest.raises(GraphpassError, match=message):
        decode(raw)
