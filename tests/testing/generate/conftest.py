from tests.registry import scratch_registry  # noqa: F401
