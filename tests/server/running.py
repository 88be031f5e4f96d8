"""A `graphpass serve` process on loopback, its clients, and a model for it."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest
import tensorflow as tf

pytest.importorskip("tensorflow_serving", reason="the real client, tensorflow-serving-api, is not installed")
from tensorflow_serving.apis import (
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
)

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"


def signature(function, **specs):
    inputs = [tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in specs.items()]
    return tf.function(function, inputs, autograph=False)


def save(folder, factor, warmup=(), **others):
    """`serving_default` multiplies by `factor`."""
    module = tf.Module()
    module.factor = tf.Variable(float(factor))
    default = signature(lambda x: {"y": x * module.factor}, x=([None], tf.float32))
    tf.saved_model.save(module, str(folder), {"serving_default": default, **others})
    if warmup:
        (folder / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
            for each in warmup:
                writer.write(
                    prediction_log_pb2.PredictionLog(predict_log={"request": each}).SerializeToString()
                )
    return folder


def spinning():
    """A signature that is slow in proportion to its input."""
    return signature(
        lambda n: {"n": tf.while_loop(lambda i: i < n, lambda i: [i + 1], [0])[0]}, n=([], tf.int32)
    )


def request(key="", spec=None, wanted=(), **inputs):
    tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    spec = {"name": "m", "signature_name": key, **(spec or {})}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=wanted)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        eventually(lambda: "serving version" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        address, self.rest = re.search(r"gRPC on (\S+), REST on http://(\S+)", log.read_text()).groups()
        self.channel = grpc.insecure_channel(address)
        self.predictions = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def send(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(self.rest, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            is_json = response.getheader("content-type") == "application/json"
            return response.status, (json.loads if is_json else bytes.decode)(response.read())

    def get(self, path):
        return self.send("GET", path)

    def post(self, body, path="/v1/models/m:predict", headers=None):
        return self.send("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)

    def begin_upload(self, length):
        """A request that stays pending until its body is sent. It has been admitted when this returns."""
        connection = http.client.HTTPConnection(self.rest, timeout=60)
        headers = {"Content-Length": length, "Expect": "100-continue"}
        connection.request("POST", "/v1/models/m:predict", headers=headers)
        assert b"100 Continue" in connection.sock.recv(1024)
        return connection

    def predict(self, *arguments, **inputs):
        response = self.predictions.Predict(request(*arguments, **inputs), timeout=60)
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}

    def metric(self, name):
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@contextlib.contextmanager
def serving(log, *arguments):
    command = [sys.executable, "-m", "passes", "serve", "--port=0", "--rest_api_port=0", *map(str, arguments)]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stderr=file, cwd=Path(__file__).parents[2]) as process,
    ):
        try:
            server = Server(process, log)
            with server.channel:
                yield server
        finally:
            process.kill()
