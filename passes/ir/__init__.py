"""The intermediate representation: models, graphs, nodes and values."""

from passes.ir.attrs import FunctionRef, ShapeAttr
from passes.ir.copying import copy_model
from passes.ir.dtypes import Array, DType
from passes.ir.errors import GraphpassError
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.guards import Guard, guard_of
from passes.ir.model import Model, Signature
from passes.ir.node import Node, Value
from passes.ir.outlining import outline
from passes.ir.semantics import has_effects, is_protected, is_pure
from passes.ir.shape import Dim, Shape, Symbolic, element_count, static
from passes.ir.tensor import Tensor
from passes.ir.traversal import ancestors

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Function",
    "FunctionRef",
    "Graph",
    "GraphpassError",
    "Guard",
    "Model",
    "Node",
    "Shape",
    "ShapeAttr",
    "Signature",
    "Symbolic",
    "Tensor",
    "Value",
    "ancestors",
    "copy_model",
    "element_count",
    "guard_of",
    "has_effects",
    "is_protected",
    "is_pure",
    "outline",
    "static",
]
