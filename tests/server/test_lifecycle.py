"""Starting, new versions, warm-up, fallbacks and draining."""

import asyncio
import json
import shutil
import signal
import socket
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from prometheus_client import generate_latest

import passes
from passes.cli import main
from passes.server import servable
from passes.server.errors import Code, RequestError
from passes.server.protos import ModelSpec
from passes.server.service import Service
from passes.server.settings import Settings
from passes.server.versions import Versions
from passes.testing.backend import InterpreterBackend
from passes.trt.serving import FallbackWarning, load
from tests.server.running import eventually, request, save, serving, signature, spinning

ONE = np.ones(1, np.float32)
FREE_PORTS = "--port=0", "--rest_api_port=0"


def settings(path, batch_sizes=()):
    limits = {"max_request_bytes": 1000, "max_pending_requests": 8, "rest_timeout_seconds": 1}
    loading = {"poll_seconds": 1, "tags": None, "cache_dir": None, "device": 99, "strict": False}
    return Settings(path, "m", "127.0.0.1", 0, 0, batch_sizes, **limits, **loading)


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    return save(tmp_path_factory.mktemp("doubling"), 2, [request(x=ONE)], spin=spinning())


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder, kernel = tmp_path_factory.mktemp("converted"), np.eye(4, dtype=np.float32)
    dense = signature(lambda x: {"y": tf.nn.relu(x @ kernel + 1)}, x=([None, 4], tf.float32))
    model = passes.load(save(folder / "original", 2, [request("dense", x=kernel[:1])], dense=dense))
    passes.trt.convert(model)
    model.save(folder / "fast")
    return folder / "fast"


def test_versions_change_under_load_with_no_failed_request(doubling, tmp_path):
    base, stop = tmp_path / "base", threading.Event()
    shutil.copytree(doubling, base / "1")
    tripling = save(tmp_path / "tripling", 3)
    unwarmable = save(tmp_path / "unwarmable", 5, [request(z=ONE)])
    truncated = shutil.copytree(tripling, tmp_path / "truncated")
    next(truncated.glob("variables/*.data*")).write_bytes(b"")
    flags = f"--model_base_path={base}", "--model_name=m", "--file_system_poll_wait_seconds=0.02"

    def client(is_rest):
        seen = set()
        while not stop.wait(0.005):
            seen.add(
                server.post({"inputs": [1]})[1]["outputs"][0] if is_rest else server.predict(x=ONE)["y"][0]
            )
        return seen

    def wait_for(version, state):
        def status():
            (found,) = server.get(f"/v1/models/m/versions/{version}")[1].get("model_version_status", [{}])
            return found.get("state") == state and found["status"]

        return eventually(status)["error_message"]

    with serving(tmp_path / "log", *flags) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, is_rest) for is_rest in (True, True, False, False)]
        try:
            unwarmable.rename(base / "2")
            assert "tf_serving_warmup_requests: the request is missing inputs" in wait_for(2, "END")
            truncated.rename(base / "10")
            assert "variables" in wait_for(10, "END")
            assert server.predict(x=ONE)["y"] == 2

            shutil.copytree(tripling, base / "10", dirs_exist_ok=True)  # As a slow copy ends.
            assert wait_for(10, "AVAILABLE") == wait_for(1, "END") == ""
            assert server.predict(x=ONE)["y"] == 3
            assert server.metric("graphpass_model_version") == 10

            (base / "10").rename(tmp_path / "withdrawn")
            wait_for(1, "AVAILABLE")
        finally:
            stop.set()
        assert set().union(*(each.result() for each in clients)) == {2, 3}


def test_sigterm_drains(doubling, tmp_path):
    with serving(tmp_path / "log", doubling, "--model_name=m", "--rest_api_timeout_in_ms=2000") as server:
        body = b'{"inputs": [1]}'
        stalled = server.begin_upload(len(body))
        assert stalled.getresponse().status == 504
        stalled.close()
        slow = server.predictions.Predict.future(request("spin", n=10_000))
        eventually(lambda: server.metric("graphpass_batches_total"))
        upload = server.begin_upload(len(body))
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "draining" in server.log.read_text())
        upload.send(body)
        assert json.load(upload.getresponse()) == {"outputs": [2]}
        upload.close()
        assert slow.result().outputs["n"].int_val == [10_000]
        assert server.process.wait(60) == 0


def test_readiness_waits_for_the_warmup_of_every_batch_size(converted, monkeypatch):
    versions, codes = Versions(settings(converted, (1, 2, 4)), print), []
    warm_up = servable.Servable._warm_up

    def watched(self, file):
        warm_up(self, file)
        with pytest.raises(RequestError) as caught:
            versions.find(ModelSpec(name="m"))
        codes.append(caught.value.code)

    monkeypatch.setattr(servable, "load", lambda path, **_: load(path, backend=InterpreterBackend()))
    monkeypatch.setattr(servable.Servable, "_warm_up", watched)
    versions.load_first()
    assert codes == [Code.UNAVAILABLE]
    assert versions.find(ModelSpec(name="m")).model.statistics.specializations == 3


def test_with_no_gpu_it_serves_natively_and_counts_fallbacks(converted):
    async def run():
        service = Service(settings(converted), print)
        service.versions.load_first()
        dense = service.versions.current.signature("dense")
        outputs = await service.scheduler.submit(dense, {"x": np.float32([[-2, 0, 1, 2]])})
        return outputs["y"].tolist(), generate_latest(service.metrics.registry).decode()

    with pytest.warns(FallbackWarning) as caught:
        outputs, metrics = asyncio.run(run())
    assert "version 1 is served natively" in str(caught.pop(FallbackWarning).message)
    assert outputs == [[0, 1, 2, 3]]
    assert 'graphpass_fallbacks_total{cause="no-gpu"} 2.0' in metrics


def test_a_replaced_version_is_freed(doubling, tmp_path):
    (tmp_path / "1").symlink_to(doubling)
    versions = Versions(settings(tmp_path), print)
    versions.load_first()
    old = weakref.ref(versions.current.signature(""))
    (tmp_path / "2").symlink_to(doubling)
    versions.refresh()
    assert versions.current.version == 2
    versions.refresh()
    assert old() is None


def test_what_cannot_start_says_why(doubling, converted, tmp_path, capsys, monkeypatch):
    def error(*arguments):
        assert main(["serve", *FREE_PORTS, *map(str, arguments)]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    assert "either MODEL or --model_base_path" in error()
    assert "No such file" in error(tmp_path / "missing")
    assert "no numbered version" in error(tmp_path)
    assert "strict" in error(converted, "--strict", "--device=99")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag in "--port", "--rest_api_port":
            assert "cannot listen on 127.0.0.1" in error(doubling, flag, taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert error(doubling) == "error: graphpass serve needs uvicorn: pip install 'graphpass[serve]'"
