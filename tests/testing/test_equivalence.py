import pytest
import tensorflow as tf

from passes import Declined, Op, register_pass, rule
from passes.testing import assert_equivalent, graphs
from tests.registry import scratch_registry  # noqa: F401

pytestmark = pytest.mark.usefixtures("scratch_registry")


def check(rewrite):
    register_pass("mine")(rule(Op("Abs", Op("Square", "x", name="square")))(rewrite))
    return assert_equivalent(graphs(lambda x: tf.abs(tf.square(x))), "mine")


def test_a_strategy_gives_the_report_of_all_its_graphs():
    assert check(lambda build, x, square: square.output).fired.total() > 10


def test_a_wrong_rule_is_explained():
    with pytest.raises(AssertionError, match=r"(?s)rule at fault: .* nodes that still fails"):
        check(lambda build, x, square: x)


def test_a_rule_that_never_fires_proves_nothing():
    with pytest.raises(AssertionError, match=r"nothing was tested\ndeclined: .*not today"):
        check(lambda build, x, square: Declined("not today"))
