"""`graphpass inspect`."""

import json
from typing import Annotated, Any

from typer import Option

from passes.cli import terminal
from passes.cli.options import ModelPath, Reading

_MAX_OPS = 30


def inspect(
    model: ModelPath,
    reading: Reading,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Show a model's signatures, ops, weights, engines and TPU clusters."""
    from passes.cli.source import read_source
    from passes.cli.summary import summarize

    source = read_source(model, reading)
    source.fix_shapes()
    summary = summarize(source.model)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(summary)


def _print_summary(summary: dict[str, Any]) -> None:
    from passes.ir.shape import format_shape

    tags = f" (tags: {', '.join(summary['tags'])})" if summary["tags"] else ""
    counts = [terminal.counted(summary[f"{noun}s"], noun) for noun in ("node", "function", "variable")]
    terminal.say(
        f"{summary['format']}{tags}: {', '.join(counts)}, {summary['weight_bytes'] / 1e6:.1f} MB of weights\n"
    )
    ports = [
        (key, side[:-1], name, port["dtype"], format_shape(port["shape"]), port["tensor"])
        for key, signature in summary["signatures"].items()
        for side in ("inputs", "outputs")
        for name, port in signature[side].items()
    ]
    terminal.table(["signature", "", "key", "type", "shape", "tensor"], ports)
    ops = list(summary["ops"].items())
    terminal.table(["op", "nodes>"], ops[:_MAX_OPS])
    if len(ops) > _MAX_OPS:
        terminal.say(f"and {len(ops) - _MAX_OPS} rarer ops, which --json lists\n")
    if engines := summary["engines"]:
        rows = [(each["node"], each["precision"], each["nodes"], len(each["plans"])) for each in engines]
        terminal.table(["engine", "precision", "nodes>", "plans>"], rows)
        for fault in filter(None, (plan["fault"] for each in engines for plan in each["plans"])):
            terminal.say(f"invalid: {fault}. Convert the model again")
    if summary["tpu"] is not None:
        _print_tpu(summary["tpu"])
    if summary["unknown_ops"]:
        terminal.say(f"ops that stock TensorFlow lacks: {terminal.abridged(summary['unknown_ops'])}")


def _print_tpu(tpu: dict[str, Any]) -> None:
    def place(entry: dict[str, Any], key: str) -> str:
        return f"{entry['function']}/{entry[key]}" if entry["function"] else str(entry[key])

    if clusters := tpu["clusters"]:
        counts = ("replicas", "cores_per_replica", "nodes", "host_nodes")
        rows = [
            (place(c, "name"), *(c[key] for key in counts), ", ".join(c["collectives"])) for c in clusters
        ]
        terminal.table(["TPU cluster", "replicas>", "cores>", "nodes>", "on the host>", "collectives"], rows)
    if shardings := tpu["shardings"]:
        rows = [
            (place(each, "node"), *(each[key] or "" for key in ("op", "shape", "layout", "sharding")))
            for each in shardings[:_MAX_OPS]
        ]
        terminal.table(["sharded node", "op", "shape", "layout", "sharding"], rows)
        if len(shardings) > _MAX_OPS:
            terminal.say(f"and {len(shardings) - _MAX_OPS} more, which --json lists\n")
    for fault in tpu["faults"]:
        terminal.say(f"invalid: {fault}")
