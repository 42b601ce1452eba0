import math

import msgspec
import pytest

from rgbd_edge.bench.report.limits import Limits, check_limits
from rgbd_edge.bench.report.schema import Report, read_report
from rgbd_edge.core.errors import InputError


def model(name="a.onnx", ms=10.0, spread_ms=0.1, ap=0.6, backend="onnxruntime"):
    timing = dict.fromkeys(["p50_ms", "p95_ms", "p99_ms", "mean_ms"], ms)
    timing |= {"p50_low_ms": ms - spread_ms, "p50_high_ms": ms + spread_ms}
    result = None if ap is None else {"figures": {"ap50": 0.9, "ap": ap}}  # the order of keys must not count
    latency = {"frames": 1, "detect_fps": 1, "fps": 1, "slowest_stage": "network", "detect_ms": [ms]}
    return {
        "model": name,
        "backend": backend,
        "precision": "fp32",
        "input_size_px": (64, 64),
        "latency": latency | {"stages": {"detect": timing}},
        "startup": dict.fromkeys(["cold_start_s", "fastest_s", "slowest_s", "peak_memory_mb"], 1),
        "result": result,
    }


def report(*models, **changes):
    facts = {"format_version": 1, "protocol": "coco", "labels_digest": "d", "machine": {"CPU": "x"}}
    return facts | {"models": models or [model()]} | changes


def failures(now, before, **limits):
    now, baseline = msgspec.convert((now, before), tuple[Report, Report])
    return [one.finding for one in check_limits(now, Limits(baseline=baseline, **limits)) if not one.passed]


@pytest.mark.parametrize(
    ("now", "limits", "fault"),
    [
        (report(model("renamed.onnx", ms=10.9, ap=0.591)), {}, None),
        (report(model(ms=11.5)), {}, "+15%"),
        (report(model(ms=11.5, spread_ms=2)), {}, None),
        (report(model(ms=11.5)), {"max_slowdown_percent": 20}, None),
        (report(model(ap=0.58)), {}, "-2.0 points"),
        (report(model(ap=None)), {}, "cannot be compared"),
        (report(labels_digest="e"), {}, "digest of the labels was d"),
        (report(machine={"CPU": "y"}), {}, "CPU was x and is y"),
        (report(machine={"CPU": "y"}), {"max_slowdown_percent": math.inf}, None),
        (report(model(), model("new.onnx")), {}, "no such model"),
        (report(), {"max_latency_ms": 9}, "p95 is 10.00"),
        (report(), {"min_ap": 0.61}, "AP is 0.600"),
    ],
)
def test_each_limit_fails_for_its_own_cause(now, limits, fault):
    found = failures(now, report(), **limits)
    assert [fault in one for one in found] == ([True] if fault else [])


def test_models_pair_up_by_name_and_back_end_in_any_order():
    fast, slow = model("out/a.onnx", 2, backend="openvino"), model("out/a.onnx", 9)
    assert not failures(report(fast, slow), report(slow | {"model": "old/a.onnx"}, fast))


@pytest.mark.parametrize("limits", [{"min_ap": 65}, {"max_latency_ms": math.nan}, {"max_ap_drop_points": -1}])
def test_a_limit_that_makes_no_sense_is_refused(limits):
    with pytest.raises(InputError, match="must be a number"):
        Limits(**limits)


@pytest.mark.parametrize(
    ("content", "message"), [({"images": []}, "not a JSON report"), (report(format_version=2), "newer")]
)
def test_another_file_is_no_baseline(content, message, tmp_path):
    (tmp_path / "old.json").write_bytes(msgspec.json.encode(content))
    with pytest.raises(InputError, match=message):
        read_report(tmp_path / "old.json")


def test_a_baseline_with_nothing_to_compare_does_not_pass():
    unscored = report(model(ap=None))
    (finding,) = failures(unscored, unscored, max_slowdown_percent=math.inf)
    assert "nothing was compared" in finding
