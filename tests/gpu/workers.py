"""Running jobs in child processes, so that a crash, a hang or a lost CUDA context costs only one."""

import faulthandler
import json
import multiprocessing
import os
import queue
import threading
import time
from pathlib import Path

from bindings import tensorrt

_JOB_SECONDS = 25


class _Child:
    def __init__(self, context, function):
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, other_end), daemon=True)
        self.process.start()
        other_end.close()

    def call(self, job, seconds):
        """The function's result, or the error that ended it. After an error the child is of no use."""
        try:
            self.pipe.send(job)
            return self.pipe.recv() if self.pipe.poll(seconds) else TimeoutError(f"no result in {seconds} s")
        except (EOFError, OSError):
            self.process.join()
            return RuntimeError(f"the process died with status {self.process.exitcode}")

    def stop(self):
        self.process.kill()
        self.process.join()


def _serve(function, pipe):
    faulthandler.enable()
    while True:
        job = pipe.recv()
        # Shows where a job hangs, just before it is given up.
        faulthandler.dump_traceback_later(_JOB_SECONDS - 1)
        try:
            pipe.send(function(job))
        except Exception as error:
            pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))
        faulthandler.cancel_dump_traceback_later()


def write_results(name, gpu, results):
    """Into the folder GRAPHPASS_RESULTS, if there is one, and whole even if the run is cut short."""
    if folder := os.environ.get("GRAPHPASS_RESULTS"):
        document = {"format": 1, "gpu": gpu.device.name, "tensorrt": tensorrt.version(), **results}
        (partial := Path(folder, f"{name}.partial")).write_text(json.dumps(document, indent=1) + "\n")
        partial.replace(partial.with_suffix(".json"))


def run_jobs(function, jobs, on_result):
    """`on_result(job, result or error)` returns further jobs. All stop after GRAPHPASS_SECONDS."""
    processes = int(os.environ.get("GRAPHPASS_PROCESSES", min(os.cpu_count(), 14)))
    total_seconds = float(os.environ.get("GRAPHPASS_SECONDS", "inf"))
    # The server has the imports, but no CUDA context, which a fork could not inherit.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([function.__module__])
    pending, lock, deadline = queue.Queue(), threading.Lock(), time.monotonic() + total_seconds

    def work():
        child = None
        while (job := pending.get()) is not None:
            try:
                if (left := deadline - time.monotonic()) <= 0:
                    continue
                child = child or _Child(context, function)
                if isinstance(result := child.call(job, min(_JOB_SECONDS, left)), Exception):
                    child.stop()
                    child = None
                if time.monotonic() < deadline:
                    with lock:
                        for further in on_result(job, result):
                            pending.put(further)
            finally:
                pending.task_done()
        if child:
            child.stop()

    threads = [threading.Thread(target=work) for _ in range(processes)]
    for job in jobs:
        pending.put(job)
    for thread in threads:
        thread.start()
    pending.join()
    for _ in threads:
        pending.put(None)
    for thread in threads:
        thread.join()
