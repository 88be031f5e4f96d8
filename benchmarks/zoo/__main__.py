"""Export models of the zoo and their samples into a folder."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.zoo.catalog import select
from benchmarks.zoo.worker import export_and_describe


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("command", choices=["export"])
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", help="models, zoo or wider; default: the eleven that most suites take"
    )
    parser.add_argument("--jobs", type=int, default=1, help="models at once")
    arguments = parser.parse_args()
    # A process for each, since importing transformers switches TensorFlow to tf-keras.
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        list(pool.map(partial(export_and_describe, arguments.folder), select(arguments.names)))


if __name__ == "__main__":
    main()
