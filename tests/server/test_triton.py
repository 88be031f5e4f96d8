"""`graphpass export`, and a real Triton where GRAPHPASS_TRITON_PYTHON names a Python with nvidia-pytriton."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings import tensorrt
from passes.cli import main
from tests.trt.engines import normal

ROOT = Path(__file__).parents[2]
TABLE, KERNEL = normal(10, 8), normal(8, 3)


def scores(ids):
    return np.tanh(TABLE[ids].sum(1) @ KERNEL)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    def classify(ids):
        tf.debugging.assert_less(ids, 10, "no such word")
        return {"scores": tf.tanh(tf.reduce_sum(tf.gather(TABLE, ids), 1) @ KERNEL)}

    signatures = {
        "serving_default": tf.function(
            classify, [tf.TensorSpec([None, None], tf.int32, "ids")], autograph=False
        ),
        "plain": tf.function(lambda x: {"y": tf.tanh(x @ KERNEL + 1)}, [tf.TensorSpec([None, 8], name="x")]),
        "odd": tf.function(
            lambda text, k: {'say "hi"': text, "twice": k * 2},
            [tf.TensorSpec([None], tf.string, "text"), tf.TensorSpec([], name="k")],
        ),
    }
    folder = tmp_path_factory.mktemp("triton")
    tf.saved_model.save(tf.Module(), str(folder / "original"), signatures)
    passes.trt.convert(model := passes.load(folder / "original"))
    model.save(folder / "words")
    return folder / "words"


def export(model, repository, *flags):
    return main(["export", str(model), "--triton", str(repository), *flags])


@pytest.fixture(scope="module")
def triton(converted):
    if not (python := os.environ.get("GRAPHPASS_TRITON_PYTHON")):
        pytest.skip("GRAPHPASS_TRITON_PYTHON is not set")
    repository, backends = converted.with_name("repository"), converted.with_name("backends")
    assert export(converted, repository, "--max-batch-size", "16") == 0
    assert export(converted, repository, "--signature", "odd", "--name", "odd") == 0
    places = "sysconfig.get_path('purelib'), sys.base_prefix, sysconfig.get_python_version()"
    code = f"import json, sys, sysconfig; print(json.dumps([{places}]))"
    site, prefix, version = json.loads(subprocess.check_output([python, "-c", code]))
    home = Path(site, "pytriton/tritonserver")
    shutil.copytree(home / "backends", backends)
    shutil.copy(home / f"python_backend_stubs/{version}/triton_python_backend_stub", backends / "python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    libraries = f"{prefix}/lib:{site}/nvidia_pytriton.libs"
    # Triton's Python finds its environment through PATH, and graphpass in the working folder.
    environment = os.environ | {"PATH": f"{Path(python).parent}:{os.defpath}", "LD_LIBRARY_PATH": libraries}
    command = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backends}",
    ]
    command += [
        "--exit-timeout-secs=3",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
    ]
    log = converted.with_name("log")
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=environment, cwd=ROOT, stdout=file, stderr=file) as server,
    ):
        try:
            while not _is_ready(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield lambda model, **inputs: _infer(port, model, inputs)
        finally:
            server.terminate()


_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _is_ready(port):
    try:
        with _DIRECT.open(f"http://127.0.0.1:{port}/v2/health/ready"):
            return True
    except OSError:
        return False


def _infer(port, model, inputs):
    types = {"i": "INT32", "f": "FP32", "U": "BYTES"}
    tensors = [
        {"name": name, "shape": x.shape, "datatype": types[x.dtype.kind], "data": x.ravel().tolist()}
        for name, x in inputs.items()
    ]
    try:
        with _DIRECT.open(
            f"http://127.0.0.1:{port}/v2/models/{model}/infer", json.dumps({"inputs": tensors}).encode()
        ) as reply:
            return {
                each["name"]: np.reshape(each["data"], each["shape"]) for each in json.load(reply)["outputs"]
            }
    except urllib.error.HTTPError as error:
        return json.load(error)["error"]


def test_triton_answers_batched_requests_and_a_bad_one_harms_no_other(triton):
    rng = np.random.default_rng(0)
    requests = [rng.integers(0, 10, (1 + number % 3, 4 + number % 2)) for number in range(24)]
    requests[7][0, 0] = 99
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda ids: triton("words", ids=ids), requests))
    assert "no such word" in replies.pop(7)
    for reply, ids in zip(replies, requests[:7] + requests[8:], strict=True):
        np.testing.assert_allclose(reply["scores"], scores(ids), atol=5e-3)


def test_triton_serves_strings_scalars_and_any_key(triton):
    reply = triton("odd", text=np.array(["a", "é"]), k=np.float32([2]))
    assert {key: value.tolist() for key, value in reply.items()} == {'say "hi"': ["a", "é"], "twice": [4]}


def test_an_export_replaces_only_an_export(converted, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/config.pbtxt").write_text("mine")
    codes = [
        export(converted, tmp_path, *flags) for flags in ([], [], ["--force"], ["--force", "--name", "other"])
    ]
    assert codes == [0, 2, 0, 2] and (tmp_path / "other/config.pbtxt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--name", "../up"], "cannot name a model"),
        (["--signature", "odd", "--max-batch-size", "4"], "first size of the input 'k'"),
        (["--backend", "tensorrt_plan"], "no checks"),
        (["--backend", "tensorrt_plan", "--signature", "plain"], "cannot load a plan of tensorrt-rtx"),
    ],
)
def test_what_triton_cannot_serve_is_refused(converted, tmp_path, capsys, flags, message):
    assert export(converted, tmp_path, *flags) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_single_engine_of_the_full_tensorrt_is_a_plan_behind_its_keys(converted, tmp_path, monkeypatch):
    monkeypatch.setattr(tensorrt, "is_rtx_version", lambda text: False)
    assert export(converted, tmp_path, "--backend", "tensorrt_plan", "--signature", "plain") == 0
    assert (tmp_path / "words_plan/1/model.plan").stat().st_size
    assert (
        'input { name: "input_0" data_type: TYPE_FP32 dims: [-1, 8] }'
        in (tmp_path / "words_plan/config.pbtxt").read_text()
    )
    assert 'output_map { key: "output_0" value: "y" }' in (tmp_path / "words/config.pbtxt").read_text()


def test_plans_json_has_the_keys_and_the_output_shapes(converted, tmp_path):
    passes.trt.save_plans(passes.load(converted), tmp_path / "plans")
    plans = json.loads((tmp_path / "plans/plans.json").read_text())["plans"]
    (plan,) = [each for each in plans if "plain" in each["inputs"][0]["signatures"]]
    assert plan["inputs"][0]["signatures"] == {"plain": "x"}
    assert (plan["outputs"][0]["signatures"], plan["outputs"][0]["shape"]) == ({"plain": "y"}, [None, 3])
