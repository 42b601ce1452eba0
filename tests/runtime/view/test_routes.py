import base64
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rgbd_edge.runtime.result import Controls, Stats
from rgbd_edge.runtime.view import scene


def picture(text):
    return cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize(
    ("stats", "code", "status"),
    [(Stats(), 503, "starting"), (Stats(5), 200, "ok"), (Stats(5, silent_s=3), 503, "silent")],
)
def test_health(view, stats, code, status):
    view.stats = stats
    answer = view.ask("/health")
    assert (answer.status, json.loads(answer.text)["status"]) == (code, status)


def test_prometheus_reads_the_metrics(view):
    view.show(out="depth")
    view.stats = replace(view.stats, stages_ms={'a"\\\nb': 12.0})
    families = text_string_to_metric_families(view.ask("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["rgbd_dropped_frames_total",] == 3
    assert values["rgbd_stage_seconds", 'a"\\\nb'] == 0.012
    assert (values["rgbd_sensor_used", "color"], values["rgbd_sensor_used", "depth"]) == (1, 0)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ('{"threshold": 1.5}', {}, 400),
        ('{"threshold": NaN}', {}, 400),
        ('{"treshold": 0.5}', {}, 400),
        (b'{"\xff": 1}', {}, 400),
        ('{"threshold": 0.1, "blank_color": true, "blank_depth": true}', {}, 400),
        ('{"threshold": 0.5}', {"Content_Type": "text/plain"}, 415),
        ("", {"Content_Length": "2000"}, 413),
        ("", {"Content_Length": "-1"}, 400),
        ("", {"Cookie": "a" * 33_000}, 431),
    ],
)
def test_bad_requests_change_nothing(view, body, headers, status):
    assert view.ask("/controls", body, **headers).status == status
    assert view.controls == Controls(0.4)


def test_only_the_page_is_served_under_a_strict_policy(view):
    assert view.ask("/").headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert view.ask("/../routes.py").status == 404


def test_pictures_are_encoded_on_demand_at_a_capped_rate(view, monkeypatch):
    encoded = []
    monkeypatch.setattr(scene, "MAX_RATE_HZ", 1e-3)
    monkeypatch.setattr(scene, "_jpeg", lambda image: encoded.append(image) or "")
    view.show()
    view.ask("/health")
    view.ask("/metrics")
    assert not encoded
    key = view.state()["scene"]["key"]
    view.show()
    assert view.state(f"?have={key}")["scene"] is None
    assert len(encoded) == 2


def test_pictures_are_capped_in_size_and_keep_their_meaning(view):
    view.show(size_px=(1600, 16), position=(np.nan,) * 3, name="\udcff")
    shown = view.state()["scene"]
    color, depth = picture(shown["color"]), picture(shown["depth"]).astype(int)
    assert color.shape == depth.shape == (8, 800, 3)
    assert np.allclose(color[4, 400], (0, 10, 200), atol=4)
    assert depth[4, 40, 2] - depth[4, 40, 0] > 100 < depth[4, 780, 0] - depth[4, 780, 2]  # red near, blue far
    assert shown["detections"][0]["position"] is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing", [0, -1, np.nan, np.inf])
def test_missing_depth_is_black(view, missing):
    view.show()
    view.frames[0].depth[:, 32:] = missing
    assert picture(view.state()["scene"]["depth"])[:, 48:].max() < 8


def test_zones_and_a_silent_camera_reach_health_and_metrics(view):
    view.stats = Stats(5, zones={"door": "unknown"}, sources={"a": Stats(5), "b": Stats(2, silent_s=9)})
    answer = view.ask("/health")
    assert answer.status == 503
    assert json.loads(answer.text).items() >= {"status": "degraded", "zones": {"door": "unknown"}}.items()
    families = text_string_to_metric_families(view.ask("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert [values["rgbd_zone_state", "door", state] for state in ("clear", "unknown")] == [0, 1]
    assert values["rgbd_source_silent_seconds", "b"] == 9


def test_the_only_sensor_cannot_be_blanked(view):
    view.show(out="depth")
    assert view.ask("/controls", '{"blank_color": true}').status == 409
    assert view.controls == Controls(0.4)


def test_a_camera_cannot_be_paused(view):
    assert view.ask("/playback", '{"action": "pause"}').status == 409
    assert view.ask("/playback", '{"action": "rewind"}').status == 400
