"""Give a PlaceholderWithDefault that nobody feeds its default."""

from passes.ir import Function, Model
from passes.ir.semantics import is_protected
from passes.ir.traversal import ancestors
from passes.manager import Context, register_pass


@register_pass("fold-defaults")
def fold_defaults(model: Model, context: Context) -> None:
    """Replace a PlaceholderWithDefault that is no input of the model by its default.

    One that a signature or `--inputs` lists stays, and so does one that no output depends on, such as a
    saver's file name. The report names each that goes, since it can no longer be fed.

    Example: `keras_learning_phase` becomes false, and later passes drop the training branches.
    """
    for graph in model.graphs:
        nodes = [
            node
            for node in graph.find("PlaceholderWithDefault")
            if not (node.is_pinned or is_protected(node))
        ]
        if nodes and not isinstance(graph, Function):
            needed = ancestors(graph.value(name).node for name in graph.outputs)
            nodes = [node for node in nodes if node in needed]
            for node in nodes:
                context.note(
                    f"{node.name!r} now always has its default value: list it as an input to feed it"
                )
        for node in nodes:
            name = node.name
            graph.rewrite(node, "Identity", node.inputs, {"T": node.output.dtype})
            # Feeding the old name must fail, rather than reach only some of its readers.
            graph.rename(node, graph.unique_name(f"{name}/default"))
            context.fired("unfed_default", name)
