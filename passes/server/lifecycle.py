"""Starting the server, and draining it on SIGTERM."""

import asyncio
import contextlib
import gc
import signal
import socket
import threading
from collections.abc import Callable, Iterator

import uvicorn

from passes.ir import GraphpassError
from passes.server.grpc_api import grpc_server
from passes.server.rest_api import rest_app
from passes.server.service import Service
from passes.server.settings import Settings

_DRAIN_SECONDS = 25  # Kubernetes kills a pod 30 seconds after SIGTERM.
# The command line collects seldom, but a server must free the cycles that its libraries leave.
_OBJECTS_PER_COLLECTION = 700


class _RestServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves them to `serve`, which also has gRPC to drain."""
        yield


async def serve(settings: Settings, say: Callable[[str], None]) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in hand have their answers."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    service, loop = Service(settings, say), asyncio.get_running_loop()
    is_ipv6 = ":" in settings.host
    host = f"[{settings.host}]" if is_ipv6 else settings.host
    grpc = grpc_server(service)
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((settings.host, settings.rest_port), family=family)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        grpc_port = grpc.add_insecure_port(f"{host}:{settings.grpc_port}")
    except (OSError, RuntimeError) as error:
        ports = f"{settings.grpc_port} and {settings.rest_port}"
        raise GraphpassError(f"cannot listen on {host}, ports {ports}: {error}") from error
    rest = _RestServer(
        uvicorn.Config(
            rest_app(service),
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
    )
    signalled, stopping = asyncio.Event(), threading.Event()

    def on_signal(number: int) -> None:
        if service.versions.current is None or signalled.is_set():  # Nothing to drain, or no patience.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        signalled.set()

    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, on_signal, number)
    await grpc.start()
    answering = asyncio.create_task(rest.serve([listener]))
    say(f"listening: gRPC on {host}:{grpc_port}, REST on http://{host}:{listener.getsockname()[1]}")
    try:
        await asyncio.to_thread(service.versions.load_first)
        if settings.poll_seconds:
            loop.run_in_executor(None, service.versions.follow, stopping)
        await signalled.wait()
        say("draining")
    finally:
        stopping.set()
        rest.should_exit = True
        await asyncio.gather(grpc.stop(_DRAIN_SECONDS), answering)
        service.scheduler.close()
