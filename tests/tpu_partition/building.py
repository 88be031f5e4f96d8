"""TPU graphs from TensorFlow's own builders, none of which looks for a TPU, and NumPy's view of tiling."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st
from tensorflow.compiler.xla.xla_data_pb2 import OpSharding
from tensorflow.python.tpu import tpu
from tensorflow.python.tpu.device_assignment import DeviceAssignment
from tensorflow.python.tpu.topology import Topology

import passes
from passes.ir.check import find_faults
from passes.tpu_partition import uses_tpu
from tests.graphs import assert_same

raw = tf.raw_ops
TOPOLOGY = Topology(mesh_shape=[4, 4, 1, 2], device_coordinates=[list(np.ndindex(4, 4, 1, 2))])


def replicate(computation, inputs, cores=1, **options):
    """`inputs` and the result have a list of tensors for each replica."""
    places = TOPOLOGY.device_coordinates[0, : len(inputs) * cores].reshape(len(inputs), cores, 4)
    return tpu.replicate(computation, inputs, device_assignment=DeviceAssignment(TOPOLOGY, places), **options)


def sharding(dims, cores=None, has_copies=False):
    if not dims:
        return b""
    return OpSharding(
        type=OpSharding.OTHER,
        tile_assignment_dimensions=dims,
        tile_assignment_devices=cores or range(math.prod(dims)),
        replicate_on_last_tile_dim=has_copies,
    ).SerializeToString()


def annotate(tensor, serialized, key="_XlaSharding"):
    tensor.op._set_attr(key, tf.compat.v1.AttrValue(s=serialized))
    return tensor


def join(shards, dims, has_copies=False, cores=None, name="pin", **attrs):
    whole = raw.TPUPartitionedInputV2(inputs=shards, partition_dims=dims, name=name, **attrs)
    return annotate(whole, sharding(dims, cores, has_copies))


def cut(whole, dims, has_copies=False, name="pout"):
    shards = raw.TPUPartitionedOutputV2(
        inputs=whole, num_splits=math.prod(dims), partition_dims=dims, name=name
    )
    annotate(shards[0], sharding(dims, has_copies=has_copies))
    return shards


def variable(value, name):
    """A handle, and the op that gives it its value."""
    value = np.asarray(value)
    handle = raw.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name, name=name)
    return handle, raw.AssignVariableOp(resource=handle, value=value, name=f"{name}/fill")


def read(handle):
    return raw.ReadVariableOp(resource=handle, dtype=tf.float32)


def ramp(*shape, start=0):
    return np.arange(start, start + math.prod(shape), dtype=np.float32).reshape(shape)


def tiles(array, pieces):
    """In row-major order, by slicing."""
    sizes = [size // count for size, count in zip(array.shape, pieces, strict=True)]
    return [
        array[tuple(slice(at * size, (at + 1) * size) for at, size in zip(place, sizes))]
        for place in np.ndindex(*pieces)
    ]


def scramble(x, library=tf):
    """Running sums along every axis, so that a misplaced tile shows."""
    for axis in range(len(x.shape)):
        x = library.cumsum(x, axis)
    return x


@dataclass(frozen=True)
class Tiling:
    pieces: tuple[int, ...]
    shape: tuple[int, ...]
    replicas: int

    @property
    def cores(self):
        return math.prod(self.pieces)

    def values(self, start=0):
        """A whole tensor for each replica."""
        return [ramp(*self.shape, start=start + replica) % 7 for replica in range(self.replicas)]


@st.composite
def tilings(draw):
    counts = st.lists(st.integers(1, 3), min_size=1, max_size=4)
    pieces = tuple(draw(counts.filter(lambda each: 2 <= math.prod(each) <= 8)))
    return Tiling(pieces, tuple(count * draw(st.integers(1, 2)) for count in pieces), draw(st.integers(1, 3)))


def rewritten(traced, pipeline):
    model = traced.load()
    report = passes.Pipeline.parse(pipeline).run(model)
    assert not list(find_faults(model))
    return model, report


def assert_lowers_to(traced, expected, pipeline="lower-tpu"):
    model, report = rewritten(traced, pipeline)
    assert not uses_tpu(model)
    for got, want in zip(traced.run(model), tf.nest.flatten(expected), strict=True):
        assert_same(got, want)
    return report
