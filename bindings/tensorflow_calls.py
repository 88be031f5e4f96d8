"""What serving needs to know of a TensorFlow that its caller may be using."""

import contextlib
import copy
import importlib
import sys
import threading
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
        self._inline: Any = None
        self._pooled: Any = None
        self._preparing = threading.Lock()
        # By the size of the inputs, the first few times of each way.
        self._seconds: dict[int, tuple[list[float], list[float]]] = {}

    def prepare(self) -> None:
        """Has TensorFlow optimize the graph, which the first call would otherwise wait for."""
        self._inline = self._inline or self._callable(-1)

    def __call__(self, arrays: Sequence[Any], is_nested: bool) -> list[Any]:
        """A call from inside a TensorFlow op stays off the pool, all of whose threads may be waiting."""
        self.prepare()
        fed = [arrays[position] for position in self._fed]
        inline, pooled = self._seconds.setdefault(sum([x.size for x in fed]).bit_length(), ([], []))
        is_slow = not is_nested and len(inline) >= _TRIALS and min(inline) > _SLOW_SECONDS
        if is_slow and self._preparing.acquire(blocking=False):  # Never released: one attempt.
            with contextlib.suppress(RuntimeError):  # Python may be shutting down.
                threading.Thread(target=self._prepare_pool, name="graphpass session").start()
        on_pool = (
            is_slow and self._pooled is not None and (len(pooled) < _TRIALS or min(pooled) < min(inline))
        )
        start = time.perf_counter()
        fetched = (self._pooled if on_pool else self._inline)(*fed)
        if len(seconds := pooled if on_pool else inline) < _TRIALS:
            seconds.append(time.perf_counter() - start)
        values = [*fed, *fetched]
        # What is fetched in this way may share memory with a feed, a constant or a variable.
        return [copy.copy(values[at]) for at in self._results]

    def _prepare_pool(self) -> None:
        with contextlib.suppress(RuntimeError, library().errors.OpError):  # The Session may have closed.
            self._pooled = self._callable(0)

    def _callable(self, pool: int) -> Any:
        fed, fetched = self._names
        if not fetched:
            return lambda *arrays: []
        options = importlib.import_module("tensorflow.core.protobuf.config_pb2").CallableOptions(
            feed=fed, fetch=fetched
        )
        options.run_options.inter_op_thread_pool = pool
        return self._session._make_callable_from_options(options)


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
