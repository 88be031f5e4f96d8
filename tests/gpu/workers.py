"""Running jobs in child processes, so that a crash, a hang or a lost CUDA context costs only one."""

import faulthandler
import multiprocessing
import queue
import threading
import time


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
        try:
            pipe.send(function(job))
        except Exception as error:
            pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))


def run_jobs(function, jobs, on_result, processes, job_seconds, total_seconds):
    """`on_result(job, result or error)` returns further jobs. All stop after `total_seconds`."""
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
                if isinstance(result := child.call(job, min(job_seconds, left)), Exception):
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
