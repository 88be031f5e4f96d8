"""What `graphpass serve` was asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    path: Path
    """A model, or a folder of numbered versions."""
    name: str
    host: str
    grpc_port: int
    rest_port: int
    batch_sizes: tuple[int, ...]
    """The sizes that batches are padded to, in rising order. Empty without batching."""
    max_request_bytes: int
    max_pending_requests: int
    rest_timeout_seconds: float
    poll_seconds: float
    tags: list[str] | None
    cache_dir: Path | None
    device: int
    strict: bool
