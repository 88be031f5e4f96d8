"""`graphpass serve --enable_batching` over gRPC on loopback: BERT-base at 1 x 128, for 1 and for 32 clients.

Clients run in other processes, send one request at a time, parse each response and check its values. They
ask first for the pooled output, as a classifier would, and then for every output, which is 400 KB. The
export needs transformers below 5 and tf-keras; the weights are random.
"""

import asyncio
import contextlib
import multiprocessing
import re
import shutil
import struct
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.measure import write_results
from benchmarks.random_shapes import export, request
from benchmarks.served import converted, parser_for
from passes.formats.checkpoint.coding import crc32c, mask
from passes.formats.saved_model.warmup import WARMUP_FILE
from passes.ir.tensor import Tensor
from passes.server.protos import PredictionLog, PredictRequest, PredictResponse

SHAPE, CLIENTS, PROCESSES = (1, 128), 32, 8

_PREDICT = "/tensorflow.serving.PredictionService/Predict"
_CHECKED_VALUES, _TOLERANCE = 8, 0.05


def predict_request(client: int, outputs: list[str]) -> Any:
    """Each client has its own tokens, so that a mix-up in a batch shows."""
    inputs = request(SHAPE)
    inputs["input_ids"] = np.roll(inputs["input_ids"], client)
    tensors = {name: Tensor.of(array).to_proto() for name, array in inputs.items()}
    return PredictRequest(model_spec={"name": "bert"}, inputs=tensors, output_filter=outputs)


def with_warmup(model: Path, target: Path) -> Path:
    """A copy with a warm-up file, so that the server is ready only when every batch size is specialized."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(model, target)
    record = PredictionLog(predict_log={"request": predict_request(0, [])}).SerializeToString()
    framed = [
        part + struct.pack("<I", mask(crc32c(part))) for part in (struct.pack("<Q", len(record)), record)
    ]
    (target / WARMUP_FILE).parent.mkdir(exist_ok=True)
    (target / WARMUP_FILE).write_bytes(b"".join(framed))
    return target


@contextlib.contextmanager
def server(model: Path, cache: Path) -> Iterator[tuple[str, str]]:
    """Its gRPC address and its URL, once it is ready."""
    flags = "--model_name bert --port 0 --rest_api_port 0 --enable_batching --strict --cache-dir"
    command = [sys.executable, "-m", "passes", "serve", str(model), *flags.split(), str(cache)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            for line in process.stderr or ():
                print(line, end="", flush=True)
                if found := re.search(
                    r"gRPC on (\S+), REST on (\S+).*serving version", said := said + line, re.S
                ):
                    yield found[1], found[2]
                    return
            raise SystemExit("the server did not start")
        finally:
            process.terminate()


def _sample(response: Any) -> list[float]:
    outputs = response.outputs
    return [value for key in sorted(outputs) for value in outputs[key].float_val[:_CHECKED_VALUES]]


def _method(channel: Any) -> Any:
    return channel.unary_unary(_PREDICT, PredictRequest.SerializeToString, PredictResponse.FromString)


def one_client(address: str, outputs: list[str], count: int) -> tuple[dict[str, Any], list[list[float]]]:
    """With the answer that each of the many clients should get."""
    with grpc.insecure_channel(address) as channel:
        predict, message, times = _method(channel), predict_request(0, outputs), []
        expected = [_sample(predict(predict_request(client, outputs))) for client in range(CLIENTS)]
        for _ in range(count):
            start = time.perf_counter()
            predict(message)
            times.append(time.perf_counter() - start)
    median, p99 = (1e3 * np.percentile(times, [50, 99])).round(3).tolist()
    return {"median_ms": median, "p99_ms": p99, "per_second": round(count / sum(times))}, expected


async def _client(address: str, message: Any, expected: list[float], count: int, start: float) -> int:
    """How many answers were right."""
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        predict, right = _method(channel), 0
        await channel.channel_ready()
        await asyncio.sleep(start - time.time())
        for _ in range(count):
            with contextlib.suppress(grpc.RpcError):
                got = _sample(await predict(message, timeout=10))
                right += all(abs(a - b) < _TOLERANCE for a, b in zip(got, expected, strict=True))
        return right


def _clients(jobs: list[tuple[Any, ...]]) -> tuple[int, float]:
    async def run() -> int:
        return sum(
            await asyncio.gather(*(_client(a, PredictRequest.FromString(m), *rest) for a, m, *rest in jobs))
        )

    return asyncio.run(run()), time.time()


def _started(_: int) -> None:
    time.sleep(0.5)


def _counter(url: str, name: str) -> float:
    with urllib.request.urlopen(f"{url}/metrics") as response:
        return sum(
            map(float, re.findall(rf"^graphpass_{name}_total\S* (\S+)", response.read().decode(), re.M))
        )


def measure(
    address: str, url: str, pool: ProcessPoolExecutor, outputs: list[str], total: int
) -> dict[str, Any]:
    single, expected = one_client(address, outputs, total // 5)
    each, batches, start = -(-total // CLIENTS), _counter(url, "batches"), time.time() + 0.5
    jobs = [
        (address, predict_request(client, outputs).SerializeToString(), expected[client], each, start)
        for client in range(CLIENTS)
    ]
    right, ends = zip(*pool.map(_clients, [jobs[first::PROCESSES] for first in range(PROCESSES)]))
    rate = sum(right) / (max(ends) - start)
    return {
        "outputs": outputs or "all",
        "one_client": single,
        "clients": CLIENTS,
        "per_second": round(rate),
        "speedup": round(rate / single["per_second"], 2),
        "requests": each * CLIENTS,
        "lost_or_wrong": each * CLIENTS - sum(right),
        "mean_batch": round(each * CLIENTS / (_counter(url, "batches") - batches), 1),
        "specializations": _counter(url, "specializations"),
    }


def main() -> None:
    parser = parser_for("grpc_serving", __doc__)
    parser.add_argument("--model", type=Path, help="a converted BERT that takes batches of up to 32")
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    work = arguments.work
    model = arguments.model or converted(export(work / "bert"), work / "bert-default", with_kernels=True)
    with server(with_warmup(model, work / "bert-served"), work / "bert-served.cache") as (address, url):
        if arguments.prepare:
            return
        with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_started, range(PROCESSES)))
            rows = []
            for outputs in ["pooler_output"], []:
                rows.append(measure(address, url, pool, outputs, arguments.requests))
                print(rows[-1], flush=True)
    write_results(arguments.output, rows)
    if any(row["lost_or_wrong"] for row in rows):
        raise SystemExit("a request was lost, or its answer was wrong")


if __name__ == "__main__":
    main()
