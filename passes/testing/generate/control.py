"""Motifs of control edges, branches, loops, functions and variables."""

import contextlib
from collections.abc import Iterator

from passes.testing.generate.draft import Draft, Operand, dims_of, motif, tf


@contextlib.contextmanager
def _control_flow(draft: Draft, is_functional: bool) -> Iterator[None]:
    """Choose between If and While, and Switch and Merge. What is nested follows the outermost choice."""
    v1 = tf.compat.v1
    switches = {True: v1.enable_control_flow_v2, False: v1.disable_control_flow_v2}
    was_functional = v1.control_flow_v2_enabled()
    switches[is_functional if draft.depth == 0 else was_functional]()
    try:
        yield
    finally:
        switches[was_functional]()


def _predicate(draft: Draft) -> Operand:
    return draft.placeholder([], tf.bool) if draft.chance() else tf.constant(draft.chance())


def _small_number(draft: Draft, high: int) -> Operand:
    """From 0 to `high`: a constant, or one that depends on an input."""
    number = tf.constant(draft.integer(0, high))
    return number * tf.cast(draft.placeholder([], tf.bool), tf.int32) if draft.chance() else number


def _branch(draft: Draft, x: Operand) -> Operand:
    """A branch that yields a constant is live only through a control edge."""
    if None not in dims_of(x) and draft.integer(0, 3) == 3:
        return tf.constant(draft.array(x.shape))
    return draft.body(x)


def _assert(draft: Draft, x: Operand) -> object:
    return tf.raw_ops.Assert(condition=_predicate(draft) | draft.chance(), data=[x])


def _checked(draft: Draft, x: Operand) -> Operand:
    with tf.control_dependencies([_assert(draft, x)]):
        return tf.identity(x)


def _shaped_like(y: Operand, x: Operand) -> Operand:
    y.set_shape(x.shape)
    return y


def _register_conditional(ops: str, is_functional: bool) -> None:
    @motif(ops, nests=True)
    def conditional(draft: Draft, x: Operand) -> Operand:
        with _control_flow(draft, is_functional):
            y = tf.cond(_predicate(draft), lambda: _branch(draft, x), lambda: _branch(draft, x))
        return _shaped_like(y, x)


def _register_loop(ops: str, is_functional: bool) -> None:
    @motif(ops, nests=True)
    def loop(draft: Draft, x: Operand) -> list[Operand]:
        trips = _small_number(draft, 3)

        def step(index: Operand, carried: Operand, unchanged: Operand) -> tuple[Operand, ...]:
            carried = draft.body(carried, is_loop=True)
            return index + 1, carried + tf.abs(unchanged) if draft.chance() else carried, unchanged

        with _control_flow(draft, is_functional):
            _, y, other = tf.while_loop(lambda index, *_: index < trips, step, (0, x, draft.partner(x)))
        return [_shaped_like(y, x), other][: draft.integer(1, 2)]


@motif("Enter Pack StridedSlice", nests=True)
def loop_that_slices_a_stack(draft: Draft, x: Operand) -> Operand:
    trips, other = _small_number(draft, 3), draft.partner(x)

    def step(index: Operand, carried: Operand) -> tuple[Operand, Operand]:
        return index + 1, tf.stack([-carried, other])[draft.integer(0, 1)]

    with _control_flow(draft, is_functional=False):
        return _shaped_like(tf.while_loop(lambda index, _: index < trips, step, (0, x))[1], x)


_register_conditional("Switch Merge", is_functional=False)
_register_conditional("If StatelessIf", is_functional=True)
_register_loop("Enter Exit NextIteration LoopCond Switch Merge", is_functional=False)
_register_loop("While StatelessWhile", is_functional=True)


@motif("If While Assert", nests=True, amplifies=True, checks=True)
def unread_result(draft: Draft, x: Operand) -> Operand:
    """TensorFlow prunes an unread result of a branch or loop, with the checks that it waits for."""
    other, trips = _checked(draft, x) if draft.chance() else draft.body(x), _small_number(draft, 1)

    def both(first: Operand, second: Operand) -> tuple[Operand, Operand]:
        return draft.body(first), _checked(draft, second) if draft.chance() else second

    with _control_flow(draft, is_functional=True):
        if draft.chance():
            y = tf.cond(_predicate(draft), lambda: both(x, other), lambda: (x, other))[0]
        else:
            y = tf.while_loop(lambda i, *_: i < trips, lambda i, a, b: (i + 1, *both(a, b)), (0, x, other))[1]
    return _shaped_like(y, x)


@motif("If Switch", nests=True)
def sum_of_copies(draft: Draft, x: Operand) -> Operand:
    """Two operands of a branch that turn out to be one."""
    copy = tf.stop_gradient(x)
    with _control_flow(draft, is_functional=draft.chance()):
        return _shaped_like(tf.cond(_predicate(draft), lambda: x + copy, lambda: _branch(draft, x)), x)


@motif("Case StatelessCase", nests=True)
def case(draft: Draft, x: Operand) -> Operand:
    with _control_flow(draft, is_functional=True):
        y = tf.switch_case(_small_number(draft, 4) - 1, [lambda: _branch(draft, x)] * 3)
    return _shaped_like(y, x)


@motif("PartitionedCall StatefulPartitionedCall", nests=True)
def call(draft: Draft, x: Operand) -> list[Operand]:
    def function(used: Operand, unused: Operand) -> tuple[Operand, ...]:
        return draft.body(used), used, tf.ones([], used.dtype)

    was_in_loop, is_called_twice = draft.is_in_loop, draft.chance()
    draft.is_in_loop |= is_called_twice
    spec = tf.TensorSpec(x.shape, x.dtype)
    traced = tf.function(function, autograph=False).get_concrete_function(spec, spec)
    draft.is_in_loop = was_in_loop
    results = traced(x, draft.partner(x))
    results = traced(results[0], x) if is_called_twice else results
    return list(results[: draft.integer(1, 3)])


@motif("NoOp Identity")
def control_edges(draft: Draft, x: Operand) -> Operand:
    nearby = [y for y in draft.operands if y.graph is tf.compat.v1.get_default_graph()] or [tf.identity(x)]
    sources = [draft.choice(nearby).op for _ in range(draft.integer(1, 2))]
    with tf.control_dependencies([tf.group(*sources)] if draft.chance() else sources):
        gated = draft.choice([tf.identity, draft.constant_for])(x)
    return x * gated


@motif("Assert", amplifies=True, checks=True)
def assertion(draft: Draft, x: Operand) -> Operand:
    with tf.control_dependencies([_assert(draft, x)]):
        gated = draft.choice([tf.identity, draft.constant_for])(x)
    return x + gated


@motif("CheckNumerics", needs_floats=True, amplifies=True, checks=True)
def check_numerics(draft: Draft, x: Operand) -> Operand:
    checked = tf.debugging.check_numerics(x, "not finite")
    return tf.zeros_like(checked) if draft.chance() else checked


@motif("VarHandleOp ReadVariableOp")
def stored_variable(draft: Draft, x: Operand) -> Operand:
    return x * draft.stored(draft.array([size or 1 for size in dims_of(x)][-1:]))


@motif("VarHandleOp ReadVariableOp AssignVariableOp AssignAddVariableOp")
def written_variable(draft: Draft, x: Operand) -> Operand:
    """Two reads that look alike, with a write between them."""
    if draft.is_in_loop:
        # Iterations overlap, so their writes would race.
        return tf.identity(x)
    handle = draft.variable(x.shape)
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=x)]):
        first = draft.read(handle, x.shape)
    with tf.control_dependencies([first.op]):
        write = tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.ones_like(x))
    with tf.control_dependencies([write]):
        return draft.read(handle, x.shape) + first


@motif("VariableV2 Assign AssignAdd")
def reference_variable(draft: Draft, x: Operand) -> Operand:
    """A read shares the variable's memory, so only a copy outlasts the next write."""
    if draft.depth:
        return tf.identity(x)
    variable = tf.raw_ops.VariableV2(shape=x.shape if x.shape.is_fully_defined() else None, dtype=x.dtype)
    read = tf.identity(tf.raw_ops.Assign(ref=variable, value=x + x, validate_shape=False))
    copy = read * 1 if draft.chance() else tf.negative(-read)
    with tf.control_dependencies([copy]):
        return _shaped_like(copy + tf.raw_ops.AssignAdd(ref=variable, value=tf.ones_like(x)), x)


@motif("RandomUniform RandomUniformInt", keeps_state=True)
def seeded_draws(draft: Draft, x: Operand) -> Operand:
    if draft.is_in_loop:
        # Iterations overlap, so they would draw in any order.
        return tf.identity(x)
    return x + tf.random.uniform([], 0, 4, x.dtype, seed=1) - tf.random.uniform([], 0, 4, x.dtype, seed=2)


@motif("TensorListReserve TensorListSetItem TensorListStack TensorArrayV3", nests=True)
def map_over_rows(draft: Draft, x: Operand) -> Operand:
    rows = tf.stack([x, draft.partner(x)])
    # AutoGraph would spend seconds on rewriting the generator's own code.
    step = tf.autograph.experimental.do_not_convert(lambda row: draft.body(row, is_loop=True))
    with _control_flow(draft, is_functional=draft.chance()):
        return _shaped_like(tf.map_fn(step, rows)[1], x)


@motif("If Case While StatefulPartitionedCall AssignAddVariableOp")
def write_ordered_by_a_result(draft: Draft, x: Operand) -> Operand:
    """A function writes a variable. A later read waits for nothing but a result of that function."""
    if draft.depth:
        return tf.identity(x)
    handle = draft.variable(x.shape)

    def add() -> Operand:
        # Several ops, so that a read that does not wait comes first.
        with tf.control_dependencies(
            [tf.raw_ops.AssignAddVariableOp(resource=handle, value=abs(-abs(x) - 1))]
        ):
            return tf.constant(1)

    def nothing() -> Operand:
        return tf.constant(0)

    callers = [
        lambda: tf.cond(tf.identity(_predicate(draft)), add, nothing),
        lambda: tf.switch_case(tf.identity(_small_number(draft, 2)), [add, nothing, add]),
        lambda: tf.while_loop(lambda index, _: index < 1, lambda index, _: (index + 1, add()), (0, 0))[1],
        lambda: tf.function(add, autograph=False)(),
    ]
    first = tf.raw_ops.AssignVariableOp(resource=handle, value=x)
    with _control_flow(draft, is_functional=True), tf.control_dependencies([first]):
        result = draft.choice(callers)()
    with tf.control_dependencies([tf.identity(result) if draft.chance() else tf.raw_ops.ZerosLike(x=result)]):
        return draft.read(handle, x.shape)


@motif("Switch SelectV2 Merge")
def constant_selection_after_switch(draft: Draft, x: Operand) -> Operand:
    if draft.depth:
        return tf.identity(x)
    false, true = tf.raw_ops.Switch(data=x, pred=draft.placeholder([], tf.bool))
    chosen = tf.where(tf.constant(draft.chance()), tf.identity(true), true + 1)
    return _shaped_like(tf.raw_ops.Merge(inputs=[false, chosen])[0], x)
