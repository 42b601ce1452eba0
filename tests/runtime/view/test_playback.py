import pytest

from rgbd_edge.runtime import playback


def ended(state):
    return state["status"] == "ended"


def test_a_recording_is_held_stepped_and_replayed_for_the_page_alone(play, tmp_path):
    view = play(cells=(5, 6, 9), jsonl=tmp_path / "out.jsonl")
    view.until(lambda state: ended(state) and state["scene"]["index"] == 2)  # the scene may lag behind
    for index in range(2):
        assert view.order("step") == 200
        view.until(lambda state, index=index: state["scene"]["index"] == index)
        state = view.state()  # an answer's statistics are read before its scene, so they may be a frame older
        assert (state["status"], state["stats"]["frames"]) == ("paused", index + 1)
    assert (view.order("replay"), view.ask("/health").status, view.order("play")) == (409, 503, 200)
    view.until(ended)
    view.ask("/controls", '{"threshold": 1}')
    assert view.order("replay") == 200
    view.until(lambda state: ended(state) and not state["scene"]["detections"])
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 3


def test_a_stop_ends_a_run_that_is_paused(play):
    view = play(cells=[5] * 100)
    view.order("pause")
    view.pipeline.stop()
    assert view.run.result(30).frames < 100


@pytest.mark.parametrize(("hold_s", "frames"), [(0.1, None), (600, 2)])
def test_the_run_ends_without_a_page_or_after_its_frames(play, monkeypatch, hold_s, frames):
    monkeypatch.setattr(playback, "HOLD_S", hold_s)
    assert play(frames=frames).run.result(30).frames == 2


def test_a_model_whose_sensor_is_blanked_is_not_healthy(play):
    view = play(cells=[5] * 100, inputs="color")
    view.ask("/controls", '{"blank_color": true}')
    view.until(lambda state: state["status"] == "blind")
    assert view.ask("/health").status == 503
