"""Saving a Keras model or a tf.function as a SavedModel."""

import contextlib
import io
from typing import Any

import tensorflow as tf


class ExportError(Exception):
    """TensorFlow cannot save the object; the message says why."""


def export(source: Any, folder: str) -> None:
    try:
        if hasattr(source, "get_concrete_function") or hasattr(source, "structured_outputs"):
            _export_function(source, folder)
        elif hasattr(source, "export"):
            _export_keras(source, folder)
        else:
            raise ExportError(f"cannot load a {type(source).__name__}: wrap it in tf.function")
    except (AssertionError, TypeError, ValueError, tf.errors.OpError) as error:
        raise ExportError(f"TensorFlow cannot export the {type(source).__name__}: {error}") from error


def _export_keras(model: Any, folder: str) -> None:
    # Not every version of Keras can be told to keep quiet.
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(folder)


def _export_function(function: Any, folder: str) -> None:
    if hasattr(function, "get_concrete_function"):
        try:
            function = function.get_concrete_function()
        except TypeError as error:
            raise ExportError(
                "the tf.function has no input_signature: give it one, or load get_concrete_function(...)"
            ) from error
    module = tf.Module()
    module.captured = list(function.variables)
    tf.saved_model.save(module, folder, signatures=function)
