"""Time a model fairly: `passes.bench.run`, and `graphpass bench`."""

from typing import TYPE_CHECKING, Any

__all__ = ["run"]

if TYPE_CHECKING:
    from passes.bench.harness import run
else:
    # On first use, so that a worker's memory and start-up are the model's own.
    def __getattr__(name: str) -> Any:
        if name != "run":
            raise AttributeError(f"module 'passes.bench' has no attribute {name!r}")
        from passes.bench.harness import run

        return run
