"""Printing. Names and messages are users' text: never markup, never wrapped, never control codes."""

import contextlib
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TextIO

# Where standard error is no terminal, progress is a line now and then.
_QUIET_SECONDS, _REMINDER_SECONDS = 3.0, 30.0
_PIPED_WIDTH, _UNLIMITED_WIDTH = 120, 10_000


def printable(text: str) -> str:
    """With every character that could steer a terminal spelled out."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(text: str = "") -> None:
    _write(sys.stdout, text)


def complain(text: str) -> None:
    _write(sys.stderr, text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def abridged(names: Sequence[str], limit: int = 8) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest or "none"


def shortened(name: str, limit: int = 32) -> str:
    """The end of a node's name tells the most."""
    return name if len(name) <= limit else "..." + name[3 - limit :]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], fits_width: bool = False) -> None:
    """A heading that ends in `>` is that of a column of numbers. `fits_width` wraps in a pipe too."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(
            heading.rstrip(">"), justify="right" if heading.endswith(">") else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(f"{cell:,}" if type(cell) is int else str(cell))) for cell in row))
    piped = shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns if fits_width else _UNLIMITED_WIDTH
    console = Console(width=None if sys.stdout.isatty() else piped)
    with console.capture() as capture:
        console.print(grid)
    lines = "".join(line.rstrip() + "\n" for line in capture.get().splitlines())
    print(_encodable(sys.stdout, lines), flush=True)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that tells, on standard error, what is being worked on."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("line")
        with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()):
            yield lambda message: spinner.update(text=Text(printable(message)))
        return

    latest, is_over = deque[str](maxlen=1), threading.Event()
    reporter = threading.Thread(target=_report, args=(latest, is_over), daemon=True)
    reporter.start()
    try:
        yield latest.append
    finally:
        is_over.set()
        reporter.join()


def _report(latest: deque[str], is_over: threading.Event) -> None:
    """From a thread, since a step is known to be long only once it is under way."""
    start = last = time.monotonic()
    told = None
    while not is_over.wait(_QUIET_SECONDS):
        now = time.monotonic()
        if latest and (latest[0] != told or now - last >= _REMINDER_SECONDS):
            told, last = latest[0], now
            complain(f"[{now - start:.0f} s] {told}")


def _write(stream: TextIO, text: str) -> None:
    print(_encodable(stream, printable(text)), file=stream, flush=True)


def _encodable(stream: TextIO, text: str) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
