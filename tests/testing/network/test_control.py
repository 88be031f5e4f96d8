import numpy as np
import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp


class Loop:
    def __init__(self, net, count=None):
        self.trt, self.native = net.trt, net.definition.add_loop()
        if count is not None:
            self.native.add_trip_limit(count, self.trt.TripLimit.COUNT)

    def carry(self, initial, update):
        recurrence = self.native.add_recurrence(initial)
        recurrence.set_input(1, update(recurrence.get_output(0)))
        return recurrence.get_output(0)

    def iterate(self, tensor, axis=0, reverse=False):
        return self.native.add_iterator(tensor, axis, reverse).get_output(0)

    def repeat_while(self, condition):
        self.native.add_trip_limit(condition, self.trt.TripLimit.WHILE)

    def output(self, tensor, kind="LAST_VALUE", length=None, axis=0):
        layer = self.native.add_loop_output(tensor, getattr(self.trt.LoopOutput, kind), axis)
        if length is not None:
            layer.set_input(1, length)
        return layer.get_output(0)


def branch(net, condition, x, then, otherwise):
    conditional = net.definition.add_if_conditional()
    conditional.set_condition(condition)
    inside = conditional.add_input(x).get_output(0)
    return conditional.add_output(then(inside), otherwise(inside)).get_output(0)


@pytest.mark.parametrize(
    ("reverse", "kind", "expected"),
    [
        (False, "CONCATENATE", [[0.0, 0, 1], [0, 3, 7]]),
        (False, "REVERSE", [[1.0, 0, 0], [7, 3, 0]]),
        (True, "CONCATENATE", [[0.0, 2, 3], [0, 5, 9]]),
    ],
)
def test_counted_loop_scans_columns(net, reverse, kind, expected):
    loop = Loop(net, net.constant(3))
    column = loop.iterate(net.input(ramp(2, 3)), 1, reverse)
    total = loop.carry(net.constant([0.0, 0]), lambda total: net.binary("SUM", total, column))
    last, scan = loop.output(total), loop.output(total, kind, net.constant(3), axis=1)
    net.check(last, [3.0, 12])
    net.check(scan, expected)
    net.definition.mark_output(scan)
    assert net.network.build() is not None


@pytest.mark.parametrize(
    ("count", "limit", "expected"), [(None, 20, 32), (None, 0, 1), (2, 20, 4), (9, 5, 8)]
)
def test_while_is_tested_before_each_trip(net, count, limit, expected):
    loop = Loop(net, count and net.constant(count))
    value = loop.carry(net.constant(1), lambda value: net.binary("SUM", value, value))
    loop.repeat_while(net.binary("LESS", value, net.input(limit)))
    net.check(loop.output(value), expected)


def test_recurrences_advance_together(net):
    loop = Loop(net, net.constant(3))
    a, b = (loop.native.add_recurrence(net.input(value)) for value in (1, 2))
    a.set_input(1, b.get_output(0))
    b.set_input(1, a.get_output(0))
    assert net.run(loop.output(a.get_output(0)), loop.output(b.get_output(0))) == [2, 1]


@pytest.mark.parametrize(("trips", "length"), [(0, 0), (0, 2), (1, 2)])
def test_rows_that_no_trip_wrote_are_garbage(net, trips, length):
    loop = Loop(net, net.input(trips))
    row = loop.iterate(net.input(ramp(trips, 3), dynamic=True))
    expected = np.full((length, 3), np.nan, np.float32)
    expected[:trips] = ramp(trips, 3)
    net.check(loop.output(row, "CONCATENATE", net.constant(length)), expected)


@pytest.mark.parametrize(("rows", "length", "complaint"), [(2, 3, "past the end"), (3, 2, "made 3 trips")])
def test_loops_stay_in_bounds(net, rows, length, complaint):
    loop = Loop(net, net.input(3))
    with pytest.raises(NetworkError, match=complaint):
        net.run(loop.output(loop.iterate(net.input(ramp(rows))), "CONCATENATE", net.constant(length)))


def test_a_recurrence_keeps_its_shape(net):
    loop = Loop(net, net.constant(2))
    wider = net.input(ramp(3), dynamic=True)
    value = loop.carry(net.input(ramp(1), dynamic=True), lambda value: net.binary("SUM", value, wider))
    with pytest.raises(NetworkError, match="shape changes"):
        net.run(loop.output(value))


def test_last_value_needs_a_recurrence(net):
    loop = Loop(net, net.constant(2))
    with pytest.raises(NetworkError, match="recurrence"):
        net.run(loop.output(loop.iterate(net.input(ramp(2)))))


def test_values_leave_a_loop_only_through_outputs(net):
    row = Loop(net, net.constant(2)).iterate(net.input(ramp(2)))
    with pytest.raises(NetworkError, match="without an output layer"):
        net.run(net.add("identity", row))


def test_inner_loop_and_conditional_depend_on_the_outer_loop(net):
    outer = Loop(net, net.constant(3))
    count = outer.iterate(net.input([1, 2, 4]))
    inner = Loop(net, count)
    power = inner.output(inner.carry(net.constant(1), lambda value: net.binary("SUM", value, value)))
    is_small = net.binary("LESS", count, net.constant(3))
    chosen = branch(
        net, is_small, power, lambda x: net.add("identity", x), lambda x: net.binary("SUM", x, count)
    )
    net.check(outer.output(chosen, "CONCATENATE", net.constant(3)), [2, 4, 20])


def test_one_loop_feeds_the_next(net):
    value = net.input(1)
    for _ in range(2):
        loop = Loop(net, net.constant(2))
        value = loop.output(loop.carry(value, lambda x: net.binary("SUM", x, x)))
    net.check(value, 16)


def test_only_the_chosen_branch_runs(net):
    zero = net.input(0)

    def failing(x):
        loop = Loop(net, net.constant(1))
        return loop.output(loop.carry(x, lambda value: net.binary("DIV", value, zero)))

    y = branch(net, net.input(True), net.input(3), lambda x: net.binary("PROD", x, x), failing)
    net.check(y, 9)
    net.feeds["x1"] = np.array(False)
    with pytest.raises(NetworkError, match="division by zero"):
        net.run(y)
