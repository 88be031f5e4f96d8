"""TF Serving's REST API, with the health checks and the metrics."""

import asyncio
import json
import re
import zlib
from http import HTTPMethod
from typing import Any

from google.protobuf.json_format import MessageToDict
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from passes.ir.schema import Proto
from passes.server import json_tensors
from passes.server.batches import Tensors
from passes.server.errors import Code, RequestError
from passes.server.protos import ModelSpec
from passes.server.service import Service

_MODEL_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<verb>|/metadata|:predict|:classify|:regress)"
)
_GZIP = 16 + zlib.MAX_WBITS


def rest_app(service: Service) -> Starlette:
    async def answer(request: Request) -> Response:
        try:
            return await _route(service, request)
        except RequestError as error:
            return _json({"error": str(error)}, error.code)

    return Starlette(routes=[Route("/{path:path}", answer, methods=list(HTTPMethod))])


def _json(content: Any, code: Code = Code.OK) -> Response:
    return Response(json.dumps(content), code.value, media_type="application/json")


async def _route(service: Service, request: Request) -> Response:
    path = request.scope["path"]
    found = _MODEL_PATH.fullmatch(path)
    match request.method, found["verb"] if found else path:
        case "POST", ":predict" if found:
            with service.admitted("rest"):
                return await _predict(service, request, _model_spec(found))
        case "POST", ":classify" | ":regress":
            raise RequestError("only :predict is served", Code.UNIMPLEMENTED)
        case "GET", "" if found:
            return _json(_fields(service.versions.status(_model_spec(found))))
        case "GET", "/metadata" if found:
            servable = service.versions.find(_model_spec(found))
            spec = {"name": service.settings.name, "signature_name": "", "version": str(servable.version)}
            return _json(
                {"model_spec": spec, "metadata": {"signature_def": _fields(servable.signature_defs())}}
            )
        case "GET", "/readyz":
            return _json(
                {"version": str(service.versions.find(ModelSpec(name=service.settings.name)).version)}
            )
        case "GET", "/livez":
            return _json({})
        case "GET", "/metrics" | "/monitoring/prometheus/metrics":
            return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
    raise RequestError(f"Malformed request: {request.method} {path}")


def _model_spec(found: re.Match[str]) -> Proto:
    version = found["version"] and {"value": int(found["version"])}
    return ModelSpec(name=found["name"], version=version, version_label=found["label"])


def _fields(message: Proto) -> Any:
    # The second argument, which also prints default values, changed its name in protobuf 5.
    return MessageToDict(message, True, preserving_proto_field_name=True)


async def _predict(service: Service, request: Request, spec: Proto) -> Response:
    try:
        async with asyncio.timeout(seconds := service.settings.rest_timeout_seconds):
            result, as_rows = _submit(service, spec, await _body(request, service.settings.max_request_bytes))
            outputs = await result
    except TimeoutError:
        raise RequestError(f"the request took over {seconds:g} s", Code.DEADLINE_EXCEEDED) from None
    except ClientDisconnect:
        raise RequestError("the client left", Code.CANCELLED) from None
    return Response(json_tensors.write_body(outputs, as_rows), media_type="application/json")


def _submit(service: Service, spec: Proto, body: bytes) -> tuple["asyncio.Future[Tensors]", bool]:
    """Parsed JSON is many times as large as its arrays, so it is gone before the request waits."""
    servable, document = service.versions.find(spec), json_tensors.read_body(body)
    signature = servable.signature(document["signature_name"])
    inputs = json_tensors.read_inputs(document, signature.inputs)
    return service.scheduler.submit(signature, inputs), "instances" in document


async def _body(request: Request, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise RequestError(f"the body is larger than {limit} bytes", Code.RESOURCE_EXHAUSTED)

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check(len(body))
    if request.headers.get("content-encoding") != "gzip":
        return bytes(body)
    try:
        expanded = zlib.decompressobj(_GZIP).decompress(body, limit + 1)
    except zlib.error as error:
        raise RequestError(f"the body is not gzip: {error}") from None
    check(len(expanded))
    return expanded
