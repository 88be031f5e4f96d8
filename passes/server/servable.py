"""Loading and warming up one version of a model."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from google.protobuf.message import DecodeError

from passes.formats.checkpoint.coding import DamageError
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.formats.saved_model.warmup import WARMUP_FILE, read_records
from passes.ir import GraphpassError
from passes.ir.schema import Proto
from passes.server.batches import Tensors, batch_key, joined
from passes.server.errors import RequestError
from passes.server.proto_tensors import read_inputs
from passes.server.protos import ModelSpec, PredictionLog, PredictResponse, SignatureDefMap
from passes.server.scheduler import can_batch
from passes.server.settings import Settings
from passes.trt.serving import FallbackWarning, load
from passes.trt.serving.signature import ServedSignature, TensorSpec

_PREDICT_METHOD = "tensorflow/serving/predict"
# An engine keeps this many specialized plans.
_MOST_HOT_SHAPES = 8


class Servable:
    """A version that is ready for requests. It is unloaded when the last of them lets go of it."""

    def __init__(self, settings: Settings, version: int, path: Path) -> None:
        self._settings, self.version = settings, version
        self.model = load(
            path,
            strict=settings.strict,
            cache_dir=settings.cache_dir,
            device=settings.device,
            tags=settings.tags,
        )
        self.headings: dict[str, bytes] = {
            key: PredictResponse(model_spec=self.spec(key)).SerializeToString()
            for key in self.model.signatures
        }
        """How each signature's gRPC responses begin."""
        for reason in {each.prepare() for each in self.model.signatures.values()} - {None}:
            warnings.warn(f"version {version} is served natively: {reason}", FallbackWarning, stacklevel=1)
        if (file := path / WARMUP_FILE).is_file():
            try:
                self._warm_up(file)
            except (GraphpassError, DamageError, DecodeError) as error:
                raise GraphpassError(f"{file}: {error}") from error

    def signature(self, key: str) -> ServedSignature:
        signatures = self.model.signatures
        if (found := signatures.get(key := key or DEFAULT_KEY)) is None:
            raise RequestError(f'Serving signature name: "{key}" not found; there are {sorted(signatures)}')
        return found

    def spec(self, signature: str = "") -> Proto:
        return ModelSpec(name=self._settings.name, version={"value": self.version}, signature_name=signature)

    def signature_defs(self) -> Proto:
        definitions = {
            key: {
                "inputs": _infos(each.inputs),
                "outputs": _infos(each.outputs),
                "method_name": _PREDICT_METHOD,
            }
            for key, each in self.model.signatures.items()
        }
        return SignatureDefMap(signature_def=definitions)

    def _warm_up(self, file: Path) -> None:
        """Replays every Predict request, then waits for the specialized plans of the first shapes."""
        hot: dict[str, dict[Hashable, Tensors]] = {}
        for _, record in read_records(file.read_bytes()):
            if (log := PredictionLog.FromString(record)).HasField("predict_log"):
                request = log.predict_log.request
                signature = self.signature(request.model_spec.signature_name)
                inputs = read_inputs(request.inputs, signature.inputs, self._settings.max_request_bytes)
                signature(**inputs)
                examples = hot.setdefault(signature.key, {})
                for example in self._in_batch_sizes(signature, inputs):
                    if len(examples) < _MOST_HOT_SHAPES:
                        examples.setdefault(tuple(array.shape for array in example.values()), example)
        if (statistics := self.model.statistics).engine_calls and not statistics.fallbacks:
            self.model.warm_up({key: list(examples.values()) for key, examples in hot.items()})

    def _in_batch_sizes(self, signature: ServedSignature, inputs: Tensors) -> Iterator[Tensors]:
        yield inputs
        if can_batch(signature) and batch_key(inputs):
            row = {name: array[:1] for name, array in inputs.items()}
            yield from (joined([row], size) for size in self._settings.batch_sizes)


def _infos(specs: Mapping[str, TensorSpec]) -> dict[str, Proto]:
    return {
        key: {
            "name": key,
            "dtype": int(dtype),
            "tensor_shape": {
                "unknown_rank": shape is None,
                "dim": [{"size": -1 if size is None else size} for size in shape or ()],
            },
        }
        for key, (dtype, shape) in specs.items()
    }
