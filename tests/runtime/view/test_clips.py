import time

import numpy as np
import pytest

from rgbd_edge import open_source
from rgbd_edge.runtime.view import clips


def save(view):
    assert view.ask("/clips", "{}").status == 202
    for _ in range(1000):
        if (clip := view.state()["clip"])["state"] != "saving":
            break
        time.sleep(0.02)
    return clip


def test_a_clip_replays_the_newest_frames_that_fit(view, monkeypatch):
    monkeypatch.setattr(clips, "MAX_BYTES", 3 * 64 * 48 * 7)
    for _ in range(10):
        view.show(name="../elsewhere")
    message = save(view)["message"]
    (folder,) = view.clips.iterdir()
    assert message == f"Saved 3 frames to {folder}"
    with open_source(folder) as source:
        for played, shown in zip(source, view.frames[-3:], strict=True):
            assert np.array_equal(played.color, shown.color) and np.array_equal(played.depth, shown.depth)
            assert played.intrinsics == shown.intrinsics


@pytest.mark.parametrize(("limit", "value", "kept"), [("MAX_FRAMES", 2, 2), ("MAX_SPAN_S", 0.001, 1)])
def test_the_ring_is_bounded(view, monkeypatch, limit, value, kept):
    monkeypatch.setattr(clips, limit, value)
    for _ in range(4):
        time.sleep(0.002)
        view.show()
    assert view.state()["clip"]["frames"] == kept


def test_saving_needs_frames_and_a_pause(view):
    assert view.ask("/clips", "{}").status == 409
    view.show()
    save(view)
    assert view.ask("/clips", "{}").status == 429


def test_each_clip_gets_its_own_folder(view, monkeypatch):
    monkeypatch.setattr(clips, "SAVE_INTERVAL_S", 0)
    view.show()
    assert [save(view)["state"] for _ in range(2)] == ["saved"] * 2
    assert len(list(view.clips.iterdir())) == 2


def test_a_folder_that_cannot_be_made_is_reported(view):
    view.clips.write_text("a file")
    view.show()
    assert save(view)["message"].startswith(f"Cannot save a clip in {view.clips}")


def test_a_nearly_full_disk_is_left_alone(view, monkeypatch):
    monkeypatch.setattr(clips, "SPARE_DISK_BYTES", 2**62)
    view.show()
    assert "nearly full" in save(view)["message"]
    assert not any(view.clips.iterdir())


@pytest.mark.parametrize("stopping", [False, True])
def test_a_clip_outlasts_the_recording_but_not_a_stop(view, caplog, monkeypatch, stopping):
    monkeypatch.setattr(clips, "_GRACE_S", 0.02)
    for _ in range(200):
        view.show(size_px=(320, 240))
    view.ask("/clips", "{}")
    view.stopping = stopping
    view.close()
    color, depth = (len(list(view.clips.glob(f"*/{sensor}/*"))) for sensor in ("color", "depth"))
    assert color == depth and (color < 200) == stopping
    assert f"Saved {color} {'of' if stopping else 'frames'}" in caplog.text
