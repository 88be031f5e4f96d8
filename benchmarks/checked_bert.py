"""BERT-base at 1 x 128 with its check of the token ids, NumPy to NumPy, against its bare engine.

The export needs transformers below 5 and tf-keras; the weights are random.
"""

from pathlib import Path
from typing import Any

import passes
from benchmarks.measure import write_results
from benchmarks.random_shapes import export, request
from benchmarks.served import median_milliseconds, parser_for
from benchmarks.zoo.catalog import BERT_VOCABULARY
from passes.ir import GraphpassError
from passes.trt.engines.node import find_engines
from passes.trt.runtime import Engine
from passes.trt.serving import load

SHAPE = (1, 128)


def measure(path: Path, cache: Path, seconds: float) -> dict[str, Any]:
    inputs = request(SHAPE)
    signature = load(path, strict=True, cache_dir=cache).signatures["serving_default"]
    (node,) = find_engines(passes.load(path))
    engine = Engine(node.plans[0].read())
    # Zeros are valid for each input, and the engine's time does not depend on the values.
    bare = engine.bare(*(0 * inputs["input_ids"] for _ in engine.inputs))
    times = median_milliseconds({"bare": bare, "served": lambda: signature(**inputs)}, seconds)
    try:
        signature(**inputs | {"input_ids": inputs["input_ids"] + BERT_VOCABULARY})
    except GraphpassError as error:
        return {"milliseconds": times, "needs_tensorflow": signature.needs_tensorflow, "error": str(error)}
    raise SystemExit("an id out of range was accepted")


def main() -> None:
    arguments = parser_for("checked_bert", __doc__).parse_args()
    work, shapes = arguments.work, {name: [SHAPE] for name in request(SHAPE)}
    if not (path := work / "bert-static").exists():
        model = passes.load(export(work / "bert"), signature="serving_default")
        passes.trt.convert(model, precision="fp16", shapes=shapes)
        model.save(path)
    row = measure(path, work / "bert-static.cache", 0.1 if arguments.prepare else 4)
    if not arguments.prepare:
        print(row)
        write_results(arguments.output, [row])


if __name__ == "__main__":
    main()
