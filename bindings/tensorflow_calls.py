"""What serving needs to know of a TensorFlow that its caller may be using."""

import contextlib
import copy
import importlib
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from bindings.tensorflow import library

# A call that takes longer may gain from running its ops side by side. Each way is tried this often.
_SLOW_SECONDS, _TRIALS = 1e-3, 4


def is_calling(values: Iterable[object]) -> bool:
    """Whether a graph is being built, or any of the values is TensorFlow's. Never imports it."""
    tf = sys.modules.get("tensorflow")
    if tf is None or not hasattr(tf, "is_tensor"):  # Another thread may be importing it.
        return False
    return any(map(tf.is_tensor, values)) or not tf.executing_eagerly()


def knows_op(op: str) -> bool:
    """Also true for the ops of libraries that `tf.load_op_library` has loaded."""
    library()
    return importlib.import_module("tensorflow.python.framework.op_def_registry").get(op) is not None


def _context() -> Any:
    return importlib.import_module("tensorflow.python.eager.context")


def wait_for_pending_ops() -> None:
    """Waits for what asynchronous eager execution still has queued."""
    with contextlib.suppress(library().errors.OpError):
        _context().async_wait()


class SessionCall:
    """Runs a Session with fixed feeds and fetches, at a fraction of the cost of `Session.run`.

    Waking TensorFlow's inter-op threads can cost more than a small model's work, so ops run on the calling
    thread, unless calls with inputs of that size have been faster on the pool.
    """

    def __init__(self, session: Any, feeds: Sequence[str], fetches: Sequence[str]) -> None:
        # TensorFlow refuses a tensor that is named twice, or both fed and fetched.
        fed = list(dict.fromkeys(feeds))
        fetched = [name for name in dict.fromkeys(fetches) if name not in fed]
        self._fed = [feeds.index(name) for name in fed]
        self._results = [[*fed, *fetched].index(name) for name in fetches]
        self._session, self._names = session, (fed, fetched)
        self._callables: dict[bool, Any] = {}
        self._seconds: dict[int, tuple[list[float], list[float]]] = {}

    def __call__(self, arrays: Sequence[Any], is_nested: bool) -> list[Any]:
        """A call from inside a TensorFlow op stays off the pool, all of whose threads may be waiting."""
        fed = [arrays[position] for position in self._fed]
        inline, pooled = self._seconds.setdefault(sum([x.size for x in fed]).bit_length(), ([], []))
        on_pool = not is_nested and len(inline) >= _TRIALS and min(inline) > _SLOW_SECONDS
        on_pool = on_pool and (len(pooled) < _TRIALS or min(pooled) < min(inline))
        start = time.perf_counter()
        fetched = self._callable(on_pool)(*fed) if self._names[1] else []
        if len(seconds := pooled if on_pool else inline) < _TRIALS:
            seconds.append(time.perf_counter() - start)
        values = [*fed, *fetched]
        # What is fetched in this way may share memory with a feed, a constant or a variable.
        return [copy.copy(values[at]) for at in self._results]

    def _callable(self, on_pool: bool) -> Any:
        if on_pool not in self._callables:
            protos = importlib.import_module("tensorflow.core.protobuf.config_pb2")
            options = protos.CallableOptions(feed=self._names[0], fetch=self._names[1])
            options.run_options.inter_op_thread_pool = 0 if on_pool else -1
            self._callables[on_pool] = self._session._make_callable_from_options(options)
        return self._callables[on_pool]


def composite(info: bytes, components: Sequence[Any]) -> Any:
    """The SparseTensor, RaggedTensor or other composite that a serialized TensorInfo describes."""
    tf = library()
    described = tf.compat.v1.TensorInfo.FromString(info)
    if described.HasField("coo_sparse"):
        return tf.SparseTensor(*components)
    coder = importlib.import_module("tensorflow.python.saved_model.nested_structure_coder")
    protos = importlib.import_module("tensorflow.core.protobuf.struct_pb2")
    spec = coder.decode_proto(protos.StructuredValue(type_spec_value=described.composite_tensor.type_spec))
    return tf.nest.pack_sequence_as(spec, list(components), expand_composites=True)
