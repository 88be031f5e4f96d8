"""The intermediate representation: models, graphs, nodes and values."""

from passes.ir.attrs import FunctionRef, ShapeAttr
from passes.ir.dtypes import Array, DType
from passes.ir.errors import GraphpassError
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.model import Model, Signature
from passes.ir.node import Node, Value
from passes.ir.semantics import has_effects, is_pure
from passes.ir.shape import Dim, Shape, Symbolic
from passes.ir.tensor import Tensor

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Function",
    "FunctionRef",
    "Graph",
    "GraphpassError",
    "Model",
    "Node",
    "Shape",
    "ShapeAttr",
    "Signature",
    "Symbolic",
    "Tensor",
    "Value",
    "has_effects",
    "is_pure",
]
