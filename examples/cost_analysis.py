"""An analysis that builds on the FLOP counts, and a later pass that uses it.

graphpass optimize MODEL -o OUT --plugin examples/cost_analysis.py --pipeline 'place-heavy{device=/GPU:0}'
"""

import passes


@passes.register_analysis("cost-shares")
def cost_shares(model):
    """Each node's share of the arithmetic. A call is left out, as its function's nodes are there."""
    flops = passes.analyze(model, "flops")
    return {node: count / flops.total for node, count in flops.by_node.items() if count and not node.callees}


@passes.register_pass("place-heavy", requires=("default",))
def place_heavy(model, context, *, device: str = "/GPU:0", min_share: float = 0.1):
    """Put the nodes that do most of the work on a device."""
    for node, share in passes.analyze(model, "cost-shares").items():
        if share >= min_share:
            node.set_device(device)
            context.note(f"{node.op} {node.name!r} has {share:.0%} of the arithmetic")
