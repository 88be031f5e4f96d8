import itertools

import pytest

from passes.bench import variants
from passes.bench.statistics import ROUNDS, summary, take_turns
from passes.execute import timing
from passes.execute.timing import Latencies


def test_contestants_alternate_and_take_turns_to_open_a_round():
    turns = []

    def contestant(name):
        return lambda seconds: turns.append((name, seconds)) or Latencies([seconds], [0])

    results = take_turns({name: contestant(name) for name in "abc"}, seconds=5)
    assert "".join(name for name, _ in turns[:9]) == "abcbcacab"
    assert all(sum(samples.wall) == pytest.approx(5) for samples in results.values())


def test_a_contestant_that_fails_loses_its_earlier_times():
    replies = iter([Latencies([1], [1]), None])
    results = take_turns({"flaky": lambda _: next(replies), "steady": lambda _: Latencies([2], [2])}, 1)
    assert {name: each.wall for name, each in results.items()} == {"steady": [2] * ROUNDS}


def test_the_first_call_of_a_turn_is_not_timed(monkeypatch):
    now, durations = [0], itertools.chain([100], itertools.repeat(2))
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def call():
        now[0] += next(durations)

    monkeypatch.setattr(variants._Loaded, "call", call, raising=False)
    assert variants.sample(seconds=5).wall == [2, 2, 2]
    assert variants.sample(seconds=0).wall == [2]
    assert timing.time_calls(call, calls=2, seconds=5).wall == [2, 2]


def test_the_summary_counts_items_and_shows_the_tail():
    figures = summary(Latencies([0.001] * 98 + [0.051] * 2, [0.004] * 100), batch=8)
    assert figures == {"calls": 100, "median_ms": 1, "p99_ms": 51, "cpu_ms": 4, "items_per_second": 4000}
