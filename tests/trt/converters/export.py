"""Write every converter's cases, with TensorFlow's values, for tests/gpu/test_converters.py.

python -m tests.trt.converters.export FILE [OP ...]
"""

import sys

import tests.conftest  # noqa: F401  (turns oneDNN off)
from tests.trt.converters.draw import cases_of, generators
from tests.trt.converters.pack import write_pack

if __name__ == "__main__":
    path, *ops = sys.argv[1:]
    cases = [case for op in ops or sorted(generators()) for case in cases_of(op)]
    print(f"{len(cases)} cases in {write_pack(path, cases)} bytes")
