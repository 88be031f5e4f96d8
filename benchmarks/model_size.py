"""The size on disk of a converted model with several shapes, and with several signatures.

python -m benchmarks.model_size zoo [NAME]
"""

import argparse
import tempfile
from pathlib import Path

import tensorflow as tf

import passes
from benchmarks.measure import RESULTS, write_results
from bindings import tensorrt

_BATCHES = (1, 4, 8, 32)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _export(source: Path, target: Path, signatures: int) -> tf.TensorSpec:
    """The same model, with that many signatures that each call it."""
    loaded = tf.saved_model.load(str(source))
    (spec,) = loaded.signatures["serving_default"].structured_input_signature[1].values()
    functions = {
        f"signature_{number}": tf.function(
            lambda x: loaded.serve(x), [tf.TensorSpec(spec.shape, spec.dtype, "x")]
        )
        for number in range(signatures)
    }
    tf.saved_model.save(loaded, str(target), functions)
    return spec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("name", nargs="?", default="resnet50")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "model_size.json")
    args = parser.parse_args()
    rows = []
    for signatures in (1, 4):
        with tempfile.TemporaryDirectory() as scratch:
            original, converted = Path(scratch, "original"), Path(scratch, "converted")
            spec = _export(args.zoo / args.name, original, signatures)
            model = passes.load(original)
            passes.trt.convert(
                model, precision="fp16", shapes={"x": [(n, *spec.shape[1:]) for n in _BATCHES]}
            )
            model.save(converted)
            before, after = _size(args.zoo / args.name), _size(converted)
        row = {"model": args.name, "signatures": signatures, "shapes": len(_BATCHES)}
        rows.append(
            row | {"megabytes": round(after / 1e6, 1), "times_the_original": round(after / before, 2)}
        )
        print(rows[-1], flush=True)
    write_results(args.output, rows, tensorrt=tensorrt.version())


if __name__ == "__main__":
    main()
