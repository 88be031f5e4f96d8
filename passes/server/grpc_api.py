"""TF Serving's gRPC API: Predict, GetModelMetadata and GetModelStatus."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from passes.ir.schema import Proto
from passes.server import protos
from passes.server.errors import RequestError
from passes.server.proto_tensors import read_inputs, write_response
from passes.server.service import Service

# Clients refuse trailers of over 8 KB, and a character can take 12 bytes there.
_LONGEST_MESSAGE = 600
_PREDICT = f"/{protos.PACKAGE}.PredictionService/Predict"


def grpc_server(service: Service) -> Any:
    options = {
        "grpc.max_receive_message_length": service.settings.max_request_bytes,
        "grpc.max_send_message_length": -1,
        # Or else a second server would share the port in silence.
        "grpc.so_reuseport": 0,
    }
    # A message is read before the service can refuse it, so those that arrive at once need a bound too.
    most = 2 * service.settings.max_pending_requests
    server = grpc.aio.server(options=list(options.items()), maximum_concurrent_rpcs=most)
    server.add_generic_rpc_handlers([_Methods(service)])
    return server


class _Methods(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, service: Service) -> None:
        self._service = service
        self._handlers = {
            _PREDICT: _handler(service, _predict),
            f"/{protos.PACKAGE}.PredictionService/GetModelMetadata": _handler(service, _metadata),
            f"/{protos.PACKAGE}.ModelService/GetModelStatus": _handler(service, _status),
        }

    def service(self, call: Any) -> Any:
        """Runs as a call opens, before its message is read."""
        if call.method == _PREDICT:
            self._service.note_opening()
        return self._handlers.get(call.method)


def _handler(service: Service, method: Callable[[Service, bytes], Awaitable[bytes]]) -> Any:
    async def handle(request: bytes, context: Any) -> bytes | None:
        try:
            return await method(service, request)
        except RequestError as error:
            context.set_code(grpc.StatusCode[error.code.name])
            context.set_details(str(error)[:_LONGEST_MESSAGE])
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)


def _parsed(message: Proto, data: bytes) -> Proto:
    try:
        return message.FromString(data)
    except DecodeError as error:
        raise RequestError(f"the request is no {message.DESCRIPTOR.name}") from error


async def _predict(service: Service, data: bytes) -> bytes:
    with service.admitted("grpc"):
        request = _parsed(protos.PredictRequest, data)
        servable = service.versions.find(request.model_spec)
        signature = servable.signature(request.model_spec.signature_name)
        wanted = sorted(request.output_filter)
        if len(signature.outputs.keys() & wanted) < len(wanted):
            raise RequestError(f"output_filter must name each once, of {sorted(signature.outputs)}: {wanted}")
        inputs = read_inputs(request.inputs, signature.inputs, service.settings.max_request_bytes)
        outputs = await service.scheduler.submit(signature, inputs, tuple(wanted))
        return write_response(servable.headings[signature.key], outputs)


async def _metadata(service: Service, data: bytes) -> bytes:
    request = _parsed(protos.GetModelMetadataRequest, data)
    if set(request.metadata_field) != {"signature_def"}:
        raise RequestError(f"metadata_field must be 'signature_def', not {list(request.metadata_field)}")
    return bytes(service.metadata(request.model_spec).SerializeToString())


async def _status(service: Service, data: bytes) -> bytes:
    request = _parsed(protos.GetModelStatusRequest, data)
    return bytes(service.versions.status(request.model_spec).SerializeToString())
