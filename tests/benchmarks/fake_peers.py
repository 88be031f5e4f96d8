"""Contestants for a model that doubles its input."""

import os

from benchmarks.peers.runner import Runner


def right(task):
    return Runner(dict.fromkeys(["device", "host"], lambda: 2 * task.inputs))


def wrong(task):
    return Runner({"device": lambda: 2 * task.inputs, "host": lambda: 2.1 * task.inputs})


def raising(task):
    raise RuntimeError("no such layer")


def dying(task):
    os._exit(1)
