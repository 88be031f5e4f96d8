"""The REST API with plain HTTP, and the gRPC API with TF Serving's own client."""

import gzip
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2

from passes.formats.saved_model import warmup
from passes.ir.schema import pool
from passes.server import protos
from tests.server.running import DTYPES, eventually, request, save, serving, signature, spinning

from tensorflow_serving.apis import (  # isort: skip
    get_model_metadata_pb2,
    get_model_status_pb2,
    prediction_log_pb2,
)

MAX_BYTES, MAX_PENDING = 1 << 20, 24
ONE = np.ones(1, np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    def checked(ids):
        tf.debugging.assert_less(ids, 1000, "no such word")
        return {"next": ids + 1}

    folder, names = tmp_path_factory.mktemp("server"), DTYPES.split()
    types = tf.function(lambda each: each, [{name: tf.TensorSpec(None, name, name) for name in names}])
    save(
        folder / "m/7",
        2,
        pair=signature(lambda a, b: {"sum": a + b, "a": a}, a=([None, 2], tf.int32), b=([None, 2], tf.int32)),
        text=signature(lambda s: {"plain": s, "raw_bytes": s}, s=([None], tf.string)),
        checked=signature(checked, ids=([None], tf.int32)),
        spin=spinning(),
        types=types,
    )
    limits = f"--max_request_bytes={MAX_BYTES}", f"--max_pending_requests={MAX_PENDING}"
    with serving(folder / "log", folder / "m", "--enable_batching", *limits) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


def failure(method, message):
    with pytest.raises(grpc.RpcError) as caught:
        method(message, timeout=60)
    return caught.value.code().name, caught.value.details()


def test_the_messages_are_those_of_tf_serving():
    def fields(descriptor):
        descriptor.CopyToProto(proto := descriptor_pb2.DescriptorProto())
        labels = {each.name: (each.number, each.type, each.label) for each in proto.field}
        return {each.name: (*labels[each.name], described(each)) for each in descriptor.fields}

    def described(field):
        if (message := field.message_type) and message.GetOptions().map_entry:
            return fields(message)
        if field.enum_type:
            return {each.name: each.number for each in field.enum_type.values}
        return message and message.full_name

    real = prediction_log_pb2.DESCRIPTOR.pool
    for name in protos.MESSAGES:
        ours, theirs = (
            fields(each.FindMessageTypeByName(f"tensorflow.serving.{name}")) for each in (pool, real)
        )
        assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize(
    ("number", "names"),
    [
        (warmup._CLASSIFY, "PredictionLog.classify_log"),
        (warmup._REGRESS, "PredictionLog.regress_log"),
        (warmup._MULTI_INFERENCE, "PredictionLog.multi_inference_log"),
        (warmup._PREDICT, "PredictionLog.predict_log"),
        (warmup._PREDICT_STREAMED, "PredictionLog.predict_streamed_log"),
        (warmup._REQUEST, "ClassifyLog.request RegressLog.request MultiInferenceLog.request"),
        (warmup._REQUEST, "PredictLog.request PredictStreamedLog.request"),
        (warmup._TASK, "MultiInferenceRequest.tasks"),
        (warmup._MODEL_SPEC, "PredictRequest.model_spec InferenceTask.model_spec"),
        (warmup._MODEL_SPEC, "ClassificationRequest.model_spec RegressionRequest.model_spec"),
        (warmup._SIGNATURE_NAME, "ModelSpec.signature_name"),
        (warmup._INPUTS, "PredictRequest.inputs"),
        (warmup._OUTPUT_FILTER, "PredictRequest.output_filter"),
    ],
)
def test_warmup_files_are_filtered_by_the_real_field_numbers(number, names):
    real = prediction_log_pb2.DESCRIPTOR.pool
    assert {real.FindFieldByName(f"tensorflow.serving.{name}").number for name in names.split()} == {number}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"instances": [1, 2.5]}, {"predictions": [2, 5]}),
        ({"instances": [{"x": 1}, {"x": 2}]}, {"predictions": [2, 4]}),
        ({"inputs": [1, 2]}, {"outputs": [2, 4]}),
        ({"inputs": {"x": []}, "signature_name": "serving_default"}, {"outputs": []}),
        (
            {"signature_name": "pair", "instances": [{"a": [1, 2], "b": [3, 4]}, {"b": [0, 0], "a": [5, 6]}]},
            {"predictions": [{"a": [1, 2], "sum": [4, 6]}, {"a": [5, 6], "sum": [5, 6]}]},
        ),
        (
            {"signature_name": "pair", "inputs": {"a": [[1, 2]], "b": [[3, 4], [5, 6]]}},
            {"outputs": {"a": [[1, 2]], "sum": [[4, 6], [6, 8]]}},
        ),
        (
            {"signature_name": "text", "inputs": ["é", {"b64": "aG\nk"}, {"b64": "/wA="}]},
            {
                "outputs": {
                    "plain": ["é", "hi", {"b64": "/wA="}],
                    "raw_bytes": [{"b64": "w6k="}, {"b64": "aGk="}, {"b64": "/wA="}],
                }
            },
        ),
        (
            {"signature_name": "text", "instances": [{"b64": "aGk="}]},
            {"predictions": [{"plain": "hi", "raw_bytes": {"b64": "aGk="}}]},
        ),
        ({"signature_name": "spin", "inputs": 3}, {"outputs": 3}),
    ],
)
def test_rest_predicts(server, body, expected):
    assert server.post(body) == (200, expected)


def test_rest_takes_and_gives_bare_nan_and_infinity(server):
    nan, *infinities = server.post('{"instances": [NaN, Infinity, -Infinity]}')[1]["predictions"]
    assert math.isnan(nan)
    assert infinities == [math.inf, -math.inf]


def test_rest_takes_a_version_a_byte_order_mark_and_gzip(server):
    body, expected = b'{"inputs": [1]}', (200, {"outputs": [2]})
    assert server.post(b"\xef\xbb\xbf" + body, "/v1/models/m/versions/7:predict") == expected
    assert server.post(gzip.compress(body), headers={"Content-Encoding": "gzip"}) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "JSON Parse error"),
        (b'{"inputs": "\xff"}', "JSON Parse error"),
        ("[1]", "either 'instances' or 'inputs'"),
        ({"instances": [1], "inputs": [1]}, "either 'instances' or 'inputs'"),
        ({"instances": []}, "not empty"),
        ({"instances": [{"x": 1}, 2]}, "mixes objects"),
        ({"inputs": [1], "signature_name": 3}, "must be a string"),
        ({"inputs": [1], "signature_name": "other"}, '"other" not found'),
        ({"inputs": {"z": [1]}}, "is missing inputs ['x'] and has unknown inputs ['z']"),
        ({"inputs": [[1]]}, "must have shape"),
        ({"inputs": [[1], [1, 2]]}, "unequal size along axis 1"),
        ({"inputs": [1, [2]]}, "cannot take a list"),
        ({"inputs": ["1"]}, "cannot take a string"),
        ({"inputs": [True]}, "cannot take a boolean"),
        ({"inputs": [None]}, "cannot take null"),
        ({"inputs": [10**400]}, "too large"),
        ({"inputs": [[1, 2]], "signature_name": "pair"}, "must be named"),
        ({"inputs": [1.5], "signature_name": "checked"}, "cannot take a floating-point number"),
        ({"inputs": [2**31], "signature_name": "checked"}, "does not fit in int32"),
        ({"inputs": [1000], "signature_name": "checked"}, "no such word"),
        ({"inputs": [{"b64": "*"}], "signature_name": "text"}, "bad base64"),
        ({"inputs": ["\ud800"], "signature_name": "text"}, "surrogates"),
        pytest.param('{"inputs": ' + "[" * 33 + "]" * 33 + "}", "nested too deeply", id="33 axes"),
        pytest.param('{"inputs": ' + "[" * 100_000, "nested too deeply", id="endless nesting"),
    ],
)
def test_rest_names_the_cause_of_a_bad_request(server, body, cause):
    status, answer = server.post(body)
    assert (status, list(answer)) == (400, ["error"])
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "/v1/models/other:predict", 404, "Servable not found for request: Latest(other)"),
        ("POST", "/v1/models/m/versions/0:predict", 404, "Specific(m, 0)"),
        ("POST", "/v1/models/m/labels/stable:predict", 400, "label: stable"),
        ("POST", "/v1/models/m:classify", 501, "only :predict"),
        ("GET", "/v1/models/m:predict", 400, "Malformed request"),
        ("DELETE", "/", 400, "Malformed request"),
        ("GET", "/v1/models/m/versions/8", 404, "Could not find version 8"),
        ("GET", "/v1/models/../metadata", 404, "Latest(..)"),
        ("GET", "/v1/models/..%2Fm", 400, "Malformed request"),
    ],
)
def test_rest_names_the_cause_of_a_bad_url(server, method, path, status, cause):
    got, answer = server.send(method, path, '{"inputs": [1]}')
    assert got == status
    assert cause in answer["error"]


def test_large_requests_are_refused(server):
    refusal, spaces = (413, {"error": f"the body is larger than {MAX_BYTES} bytes"}), b" " * (MAX_BYTES + 1)
    assert server.post(None, headers={"Content-Length": 10**12}) == refusal
    assert server.post(iter([spaces])) == refusal
    assert server.post(gzip.compress(spaces), headers={"Content-Encoding": "gzip"}) == refusal
    large, claimed = request(x=np.ones(MAX_BYTES, np.float32)), request(x=ONE)
    claimed.inputs["x"].tensor_shape.dim[0].size = 10**12
    repeated = request("text", s=[b"a" * 10_000])
    repeated.inputs["s"].tensor_shape.dim[0].size = 10_000
    for message in large, claimed, repeated:
        assert failure(server.predictions.Predict, message)[0] == "RESOURCE_EXHAUSTED"


def test_rest_status_metadata_and_health(server):
    state = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.get("/v1/models/m") == (200, {"model_version_status": [state]})
    metadata = server.get("/v1/models/m/versions/7/metadata")[1]
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "7"}
    assert metadata["metadata"]["signature_def"]["signature_def"]["text"]["inputs"]["s"] == {
        "name": "s",
        "dtype": "DT_STRING",
        "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
    }
    assert server.get("/readyz")[0] == server.get("/livez")[0] == 200


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 50)])
def test_grpc_answers_in_the_typed_fields(server, shape):
    values = np.random.default_rng(0).integers(-100, 100, shape)
    arrays = {name: np.asarray(values).astype(tf.as_dtype(name).as_numpy_dtype) for name in DTYPES.split()}
    response = server.predictions.Predict(request("types", **arrays))
    assert (response.model_spec.version.value, response.model_spec.signature_name) == (7, "types")
    for name, array in arrays.items():
        assert not response.outputs[name].tensor_content
        np.testing.assert_array_equal(tf.make_ndarray(response.outputs[name]), array, strict=True)


def test_grpc_takes_strings_nan_listed_values_and_a_filter(server):
    assert server.predict("text", s=[b"\xff\0", b""])["plain"].tolist() == [b"\xff\0", b""]
    np.testing.assert_array_equal(server.predict(x=[np.nan, 1.0])["y"], [np.nan, 2])
    message = request("pair", wanted=["sum"], a=[[1, 2]], b=[[0, 0]])
    message.inputs["b"].CopyFrom(tf.make_tensor_proto(5, shape=[1, 2]))
    outputs = server.predictions.Predict(message).outputs
    assert {name: list(each.int_val) for name, each in outputs.items()} == {"sum": [6, 7]}


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        (request(spec={"name": "other"}, x=ONE), "NOT_FOUND", "Latest(other)"),
        (request(spec={"version": {"value": 1}}, x=ONE), "NOT_FOUND", "Specific(m, 1)"),
        (request(spec={"name": ""}, x=ONE), "INVALID_ARGUMENT", "Missing ModelSpec"),
        (request("é" * 9000, x=ONE), "INVALID_ARGUMENT", "Serving signature name"),
        (request(), "INVALID_ARGUMENT", "missing inputs ['x']"),
        (request(x=np.ones(1)), "INVALID_ARGUMENT", "must be float32, not float64"),
        (request(x=ONE[None]), "INVALID_ARGUMENT", "must have shape"),
        (request(wanted=["z"], x=ONE), "INVALID_ARGUMENT", "output_filter"),
        (request("checked", ids=[1000]), "INVALID_ARGUMENT", "no such word"),
    ],
)
def test_grpc_names_the_cause(server, message, code, cause):
    got, details = failure(server.predictions.Predict, message)
    assert got == code
    assert cause in details


def test_grpc_refuses_damaged_messages(server):
    raw = server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    assert failure(raw, b"\xff") == ("INVALID_ARGUMENT", "the request is no PredictRequest")
    for size, cause in (3, "holds 8 bytes, not 12"), (-2, "impossible"):
        message = request(x=np.ones(2, np.float32))
        message.inputs["x"].tensor_shape.dim[0].size = size
        assert cause in failure(server.predictions.Predict, message)[1]


def test_grpc_status_and_metadata(server):
    asked = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    (state,) = server.models.GetModelStatus(asked).model_version_status
    assert (state.version, state.state, state.status.error_code) == (7, state.AVAILABLE, 0)
    asked = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"})
    assert failure(server.predictions.GetModelMetadata, asked)[0] == "INVALID_ARGUMENT"
    asked.metadata_field.append("signature_def")
    found = get_model_metadata_pb2.SignatureDefMap()
    assert server.predictions.GetModelMetadata(asked).metadata["signature_def"].Unpack(found)
    assert [dim.size for dim in found.signature_def["pair"].outputs["sum"].tensor_shape.dim] == [-1, 2]
    assert found.signature_def["types"].inputs["bool"].tensor_shape.unknown_rank


def test_a_request_past_its_deadline_harms_no_other(server):
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        server.predictions.Predict(request("spin", n=10_000), timeout=0.02)
    assert server.predict(x=ONE)["y"] == 2


def test_many_clients_get_their_own_answers_beside_bad_requests(server):
    def call(number):
        ids = [1000 if number % 7 == 0 else number] * (1 + number % 3)
        if number % 7 == 0:
            return "no such word" in failure(server.predictions.Predict, request("checked", ids=ids))[1]
        return server.predict("checked", ids=ids)["next"].tolist() == [each + 1 for each in ids]

    with ThreadPoolExecutor(16) as clients:
        assert all(clients.map(call, range(300)))


def test_overload_is_refused_and_memory_stays_bounded(server):
    body = json.dumps({"inputs": [1]}).encode()
    held = [server.begin_upload(len(body)) for _ in range(MAX_PENDING)]
    before, large = server.metric("process_resident_memory_bytes"), request(x=np.ones(200_000, np.float32))
    with ThreadPoolExecutor(8) as clients:
        refusals = set(clients.map(lambda _: failure(server.predictions.Predict, large), range(400)))
    message = f"the server is overloaded: {MAX_PENDING} requests are pending"
    assert refusals == {("UNAVAILABLE", message)}
    assert server.post(body) == (503, {"error": message})
    assert server.metric("process_resident_memory_bytes") - before < 400 * large.ByteSize() / 4

    held.pop().close()
    eventually(lambda: server.post(body)[0] == 200)
    for connection in held:
        connection.send(body)
        assert json.load(connection.getresponse()) == {"outputs": [2]}
        connection.close()
    assert server.metric('graphpass_request_seconds_count{api="grpc",status="UNAVAILABLE"}') == 400


def test_requests_that_the_model_rejects_leave_no_memory_behind(server):
    before, large = (
        server.metric("process_resident_memory_bytes"),
        request(x=np.ones((1, 200_000), np.float32)),
    )
    assert {failure(server.predictions.Predict, large)[0] for _ in range(300)} == {"INVALID_ARGUMENT"}
    assert server.metric("process_resident_memory_bytes") - before < 300 * large.ByteSize() / 4


def test_tensorflow_is_not_loaded(server):
    assert "libtensorflow" not in Path(f"/proc/{server.process.pid}/maps").read_text()
