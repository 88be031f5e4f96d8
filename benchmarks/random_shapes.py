"""BERT-base, converted with no shapes and just loaded, under requests of random sizes from four threads.

First come 500 requests with batches of 1 to 8 and lengths of 1 to 512. Then the same traffic goes on, with
one shape in every fifth request, until that shape has been specialized in the background. The export needs
transformers below 5 and tf-keras; the weights are random. The model carries its general kernels, and there
is no cache folder.
"""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import write_results
from benchmarks.served import converted, parser_for
from benchmarks.zoo.catalog import BERT_VOCABULARY
from benchmarks.zoo.exported import TOLERANCES, relative_error
from passes.execute.timing import timed
from passes.trt.serving import ServedModel, load

REQUESTS, THREADS, HOT_SHAPE = 500, 4, (2, 128)

_PATIENCE_SECONDS = 120
_EXPORT = """
import sys, numpy, transformers
from benchmarks.random_shapes import HOT_SHAPE, request
model = transformers.TFBertModel(transformers.BertConfig())
numpy.save(sys.argv[1] + "/expected.npy", model(request(HOT_SHAPE)).last_hidden_state)
model.save_pretrained(sys.argv[1], saved_model=True)
"""


def request(shape: tuple[int, int]) -> dict[str, Any]:
    ids = np.random.default_rng(shape).integers(BERT_VOCABULARY, size=shape, dtype=np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def export(folder: Path) -> Path:
    if not (saved := folder / "saved_model/1").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-c", _EXPORT, folder], check=True)
    return saved


def shape_of(number: int, hot_every: int | None = None) -> tuple[int, int]:
    if hot_every and number % hot_every == 0:
        return HOT_SHAPE
    batch, length = np.random.default_rng(number).integers(1, (9, 513))
    return int(batch), int(length)


def traffic(
    served: ServedModel, shapes: Iterator[tuple[int, int]], goes_on: Callable[[], bool]
) -> dict[str, Any]:
    signature, start = served.signatures["serving_default"], time.perf_counter()

    def client(_: int) -> list[tuple[float, float, tuple[int, int]]]:
        calls = []
        while goes_on() and (shape := next(shapes, None)):
            seconds = timed(partial(signature, **request(shape)))[1]
            calls.append((round(1e3 * seconds, 2), round(time.perf_counter() - start, 2), shape))
        return calls

    with ThreadPoolExecutor(THREADS) as pool:
        calls = sorted(itertools.chain(*pool.map(client, range(THREADS))), reverse=True)
    median, p99, slowest = np.percentile([call[0] for call in calls], [50, 99, 100]).round(2).tolist()
    return {
        "requests": len(calls),
        "seconds": round(time.perf_counter() - start, 2),
        "milliseconds": {"median": median, "p99": p99, "slowest": slowest},
        "slowest_calls": calls[:8],
        "fallbacks": served.statistics.fallbacks.total(),
        "specializations": served.statistics.specializations,
    }


def measure(path: Path, expected: Any) -> list[dict[str, Any]]:
    served, seconds = timed(lambda: load(path))
    rows = [
        traffic(served, map(shape_of, range(REQUESTS)), lambda: True) | {"load_seconds": round(seconds, 2)}
    ]
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def is_specializing() -> bool:
        nonlocal deadline
        if served.statistics.specializations:  # A little longer, to take in the switch.
            deadline = min(deadline, time.monotonic() + 0.5)
        return time.monotonic() < deadline

    def error() -> float:
        outputs = served.signatures["serving_default"](**request(HOT_SHAPE))
        return relative_error(outputs["last_hidden_state"], expected)

    rows[0] |= {"traffic": "random", "error": error()}
    rows.append(
        traffic(served, map(shape_of, itertools.count(REQUESTS), itertools.repeat(5)), is_specializing)
    )
    rows[1] |= {"traffic": "while specializing", "error": error()}
    return rows


def main() -> None:
    arguments = parser_for("random_shapes", __doc__).parse_args()
    path = converted(export(arguments.work / "bert"), arguments.work / "bert-default", with_kernels=True)
    if not arguments.prepare:
        rows = measure(path, np.load(arguments.work / "bert/expected.npy"))
        print(*rows, sep="\n")
        if not all(row["error"] < TOLERANCES["fp16"] for row in rows):
            raise SystemExit("an output is wrong")
        write_results(arguments.output, rows, threads=THREADS)


if __name__ == "__main__":
    main()
