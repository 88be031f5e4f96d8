import json

import pytest

from passes import GraphpassError
from passes.bench.baseline import check_comparable, compare, read_baseline
from passes.bench.statistics import interval


def results(
    cpu=1.0, wall=None, *, name="default", reference=1.0, share=1.0, spread=0.05, on="TensorFlow CPU"
):
    speed = {"cpu_ms": cpu, "median_ms": wall or cpu}
    speed |= {f"{key}_interval": [x * (1 - spread), x * (1 + spread)] for key, x in speed.items()}
    return {
        "version": 1,
        "hardware": {},
        "inputs": {"x": [1]},
        "machine": {"reference_ms": reference, "cpu_share": share},
        "rows": [{"name": name, "precision": None, "runs_on": on, "speed": speed}],
    }


@pytest.mark.parametrize(
    ("now", "regressed"),
    [
        (results(1.15), False),
        (results(0.5), False),
        (results(2), True),
        (results(2, name="default,mine"), True),
        (results(2, spread=0.5), False),
        (results(2, reference=2), False),
        (results(1, reference=0.5), False),
        (results(1, wall=2), True),
        (results(1, wall=2, share=0.6), False),
        (results(2, share=0.6), True),
    ],
)
def test_only_a_slowdown_beyond_the_noise_is_a_regression(now, regressed):
    assert compare(now, results())["regressed"] is regressed


def test_on_a_gpu_latency_counts_whatever_the_host_does():
    earlier = results(on="TensorRT")
    assert compare(results(1, wall=2, reference=2, share=0.5, on="TensorRT"), earlier)["regressed"]
    with pytest.raises(GraphpassError, match="ran on the same device"):
        compare(results(), earlier)


def test_results_without_intervals_are_a_baseline(tmp_path):
    old = results()
    del (
        old["machine"],
        old["rows"][0]["speed"]["cpu_ms_interval"],
        old["rows"][0]["speed"]["median_ms_interval"],
    )
    (path := tmp_path / "old.json").write_text(json.dumps(old), encoding="utf-16")
    assert [compare(results(x), read_baseline(path))["regressed"] for x in (1.25, 2)] == [False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not the JSON"),
        ("[1]", "is not the JSON"),
        ('{"version": 1, "passes": []}', "is not the JSON"),
        (json.dumps(results(float("nan"))), "is not the JSON"),
        ('{"version": 2}', "format version 2"),
        ('{"version": 1, "inputs": {}, "rows": []}', "no timed row"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, text, message):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(GraphpassError, match=message):
        read_baseline(tmp_path / "b.json")


def test_other_inputs_cannot_be_compared():
    with pytest.raises(GraphpassError, match=r"timed with the inputs {'x': \[1\]}"):
        check_comparable(results(), {"x": [8]}, None)


def test_the_interval_of_ten_rounds_is_from_the_second_to_the_ninth():
    assert interval([*range(9, 0, -1), 100], 5.5) == [2, 9]
