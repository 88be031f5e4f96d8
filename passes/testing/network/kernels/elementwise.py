"""Layers that compute each element from the same position of their inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passes.testing.network.layers import Array, Layer, along, kernel, require


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _floor_divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.floor(a / b)
    require(b.all() or a.size == 0, "integer division by zero is undefined")
    return a // b


def divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else _floor_divide(a - np.fmod(a, b), b)


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    # A negative power is a fraction, which truncates to zero unless the base is 1 or -1.
    return np.power(a, np.abs(b)) * ((b >= 0) | (np.abs(a) == 1))


_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": divide,
    "FLOOR_DIV": _floor_divide,
    "POW": _power,
    # As seen on a GPU: a NaN is passed on only from the first operand.
    "MAX": lambda a, b: np.where(a < b, b, a),
    "MIN": lambda a, b: np.where(a > b, b, a),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}

_UNARY: dict[str, Callable[[Array], Any]] = {
    "ABS": np.abs,
    "NEG": np.negative,
    "SIGN": np.sign,
    "RECIP": np.reciprocal,
    "SQRT": np.sqrt,
    "EXP": np.exp,
    "LOG": np.log,
    "ERF": _erf,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ROUND": np.rint,
    "NOT": np.logical_not,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "RELU": lambda x, alpha, beta: np.maximum(x, x.dtype.type(0)),
    "SIGMOID": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0),
    "CLIP": lambda x, alpha, beta: np.fmin(np.fmax(x, alpha), beta),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "GELU_ERF": lambda x, alpha, beta: x / 2 * (1 + _erf(math.sqrt(0.5) * x)),
    "GELU_TANH": lambda x, alpha, beta: x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))),
}


def _lookup(table: dict[str, Callable[..., Any]], operation: Any) -> Callable[..., Any]:
    require(operation.name in table, f"{operation.name} is not modelled")
    return table[operation.name]


@kernel("ELEMENTWISE")
def elementwise(layer: Layer, a: Array, b: Array) -> Any:
    return _lookup(_BINARY, layer.native.op)(a, b)


@kernel("UNARY")
def unary(layer: Layer, x: Array) -> Any:
    require(layer.native.op.name != "NEG" or x.dtype.kind != "i", "NEG is documented for floats only")
    return _lookup(_UNARY, layer.native.op)(x)


@kernel("ACTIVATION")
def activation(layer: Layer, x: Array) -> Any:
    return _lookup(_ACTIVATIONS, layer.native.type)(x, layer.native.alpha, layer.native.beta)


@kernel("PARAMETRIC_RELU")
def parametric_relu(layer: Layer, x: Array, slopes: Array) -> Array:
    return np.where(x >= 0, x, x * np.broadcast_to(slopes, x.shape))


@kernel("SELECT")
def select(layer: Layer, condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)


@kernel("SCALE")
def scale(layer: Layer, x: Array) -> Array:
    mode, axis = layer.native.mode.name, layer.native.channel_axis
    for attribute, apply in (("scale", np.multiply), ("shift", np.add), ("power", np.power)):
        weights = layer.weights(attribute)
        if weights.size == 0:
            continue
        if mode == "CHANNEL":
            weights = along(weights.reshape(x.shape[axis]), axis, x.ndim)
        else:
            weights = weights.reshape(() if mode == "UNIFORM" else x.shape[axis:])
        x = apply(x, weights)
    return x
