from dataclasses import replace

import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics, locate
from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.geometry import Body, cuboid
from rgbd_edge.capture.simulation.materials import plain
from rgbd_edge.capture.simulation.scene import photograph
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.tracker import MAX_TRACKS, Tracker

FRAME = Frame(np.zeros((480, 640, 3), np.uint8), intrinsics=Intrinsics(600, 600, 320, 240))


def see(tracker, time_s, points, depth=True, class_id=0, measured=None):
    """Track 20 cm objects at these points."""
    points = np.array(points, np.float32).reshape(-1, 3)
    centers, half = points[:, :2] / points[:, 2:] * 600 + (320, 240), 60 / points[:, 2:]
    positions = points * (measured or 1) if depth else points * np.nan
    count = len(points)
    found = Detections(
        np.c_[centers - half, centers + half], np.ones(count), np.full(count, class_id), positions
    )
    tracked = tracker.update(replace(FRAME, timestamp_s=time_s), found)
    assert tracked.boxes is found.boxes and tracked.positions is found.positions
    return tracked


def walker(time_s):
    return [-0.5 + 0.5 * time_s, 0, 2 - 0.2 * time_s]


def warmed():
    tracker = Tracker()
    for index in range(30):
        see(tracker, index / 30, walker(index / 30))
    return tracker


@pytest.mark.parametrize("seed", range(3))
def test_rendered_objects_cross_with_their_ids_and_velocities(seed):
    rng = np.random.default_rng(seed)
    camera = Camera(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]), np.array([0, -1.2, 0.15]), 0.8)
    floor = Body.of([cuboid(plain(rng), (6, 6, 0.02), (0, 0, -0.01))])
    bodies = [Body.of([cuboid(plain(rng), (0.16, 0.04, 0.25), (0, 0, 0.125))], kind) for kind in (0, 1)]
    starts, speeds = np.array([[-0.5, 0, 0], [0.6, 0.3, 0]]), np.array([[0.4, 0, 0], [-0.5, 0.1, 0]])
    tracker, ids, errors, hidden = Tracker(), (set(), set()), [], 0
    for index in range(50):
        time_s = index / 20
        moved = [b.moved(np.eye(3), at) for b, at in zip(bodies, starts + speeds * time_s, strict=True)]
        scene = photograph(np.random.default_rng([seed, index]), camera, moved, [floor], (240, 180))
        boxes, kinds = scene.boxes[~scene.ignored], scene.kinds[~scene.ignored]
        hidden += len(boxes) == 1
        found = Detections(boxes, np.ones(len(boxes)), 0 * kinds, locate(scene.frame, boxes))
        found = tracker.update(replace(scene.frame, timestamp_s=time_s), found)
        for kind, track_id, velocity in zip(kinds, found.track_ids, found.velocities_m_s, strict=True):
            ids[kind].add(track_id)
            truth = speeds[kind] @ camera.rotation
            if time_s >= 0.5:
                errors.append(np.linalg.norm(velocity - truth) / np.linalg.norm(truth))
    assert hidden and sorted(map(list, ids)) == [[1], [2]]
    assert max(errors) < 0.1


@pytest.mark.parametrize("depth", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_crossing_with_noise_uneven_steps_and_dropped_frames(seed, depth):
    rng, tracker = np.random.default_rng(seed), Tracker()
    starts, speeds = np.array([[-1, 0, 2], [1, 0, 2.3]]), np.array([[0.8, 0, 0], [-0.8, 0, 0]])
    times_s = np.cumsum(rng.choice([0.02, 0.033, 0.04, 0.1], 60))
    for time_s in times_s:
        rows = rng.permutation(2) if time_s > times_s[0] else np.arange(2)
        rows = rows[rows == 0] if abs(time_s - 1.25) < 0.15 else rows
        points = starts + speeds * time_s + rng.normal(0, (0.003, 0.003, 0.008), (2, 3))
        found = see(tracker, 1.8e9 + time_s, points[rows], depth)
        assert found.track_ids.tolist() == (rows + 1).tolist()
        if not depth:
            assert np.isnan(found.velocities_m_s).all()
        elif time_s > 0.5:
            assert np.linalg.norm(found.velocities_m_s - speeds[rows], axis=1).max() < 0.08


def test_depth_dropout_keeps_the_id_and_for_a_while_the_velocity():
    tracker = warmed()
    results = [see(tracker, i / 30, walker(i / 30), depth=i >= 70) for i in range(30, 90)]
    assert {found.track_ids[0] for found in results} == {1}
    assert np.isnan(results[35].velocities_m_s).all()
    for found in (results[10], results[-1]):
        assert found.velocities_m_s[0] == pytest.approx([0.5, 0, -0.2], abs=0.02)


@pytest.mark.parametrize("frames", [2, 40])
def test_a_jump_in_depth_is_not_a_velocity(frames):
    tracker = warmed()
    for index in range(30, 30 + frames):
        found = see(tracker, index / 30, walker(index / 30), measured=0.5)
        assert found.track_ids == [1] and not np.linalg.norm(found.velocities_m_s) > 0.6
    assert found.velocities_m_s[0, 0] == pytest.approx(0.5 if frames == 2 else 0.25, abs=0.02)


@pytest.mark.parametrize(("until", "scale", "track_id"), [(54, 1, 1), (66, 1, 2), (45, 2, 2)])
def test_an_id_returns_after_a_short_occlusion_at_the_right_depth(until, scale, track_id):
    tracker = warmed()
    for index in range(30, until):
        assert len(see(tracker, index / 30, []).track_ids) == 0
    assert see(tracker, until / 30, walker(until / 30), measured=scale).track_ids == [track_id]


@pytest.mark.parametrize(("stamp_s", "track_id"), [(29 / 30, 1), (0.5, 1), (np.nan, 1), (-60, 2), (60, 2)])
def test_a_clock_that_stands_or_jumps_gives_no_velocity(stamp_s, track_id):
    found = see(warmed(), stamp_s, walker(1))
    assert found.track_ids == [track_id] and np.isnan(found.velocities_m_s).all()


def test_another_class_or_a_reset_gives_a_new_id():
    tracker = warmed()
    assert see(tracker, 1, walker(1), class_id=1).track_ids == [2]
    tracker.reset()
    assert see(tracker, 1.03, walker(1)).track_ids == [3]


def test_tracks_are_bounded_and_ids_unique():
    rng, tracker = np.random.default_rng(0), Tracker()
    for index in range(12):
        found = see(tracker, index / 100, rng.uniform((-9, -9, 1), (9, 9, 3), (60, 3)), class_id=index)
        assert len(set(found.track_ids)) == 60
    assert len(tracker) == MAX_TRACKS


def test_the_gap_must_be_positive():
    with pytest.raises(InputError, match="above 0"):
        Tracker(max_gap_s=0)


def test_an_object_that_turns_back_keeps_its_id_and_its_velocity_follows():
    tracker = warmed()
    results = [see(tracker, 1 + index / 30, walker(1 - index / 30)) for index in range(24)]
    assert {found.track_ids[0] for found in results} == {1}
    assert results[-1].velocities_m_s[0] == pytest.approx([-0.5, 0, 0.2], abs=0.05)


def test_velocity_does_not_depend_on_where_the_robots_origin_is():
    rng, plain_tracker, mounted_tracker = np.random.default_rng(0), Tracker(), Tracker()
    for index in range(20):
        point = np.array([0.01 * index - 0.1, 0, 2]) + rng.normal(0, 0.005, 3)
        found = see(plain_tracker, index / 30, point)
        mounted = replace(
            found, positions=found.positions + 30, sizes_m=np.full((1, 2), 0.2), coordinate_frame="base_link"
        )
        mounted = mounted_tracker.update(replace(FRAME, timestamp_s=index / 30), mounted)
    assert mounted.velocities_m_s == pytest.approx(found.velocities_m_s, abs=1e-3)


def ball(points, rate_hz=30):
    """Track a ball of 6.7 cm along these points."""
    tracker, results = Tracker(), []
    for index, point in enumerate(np.float32(points)):
        center, half = point[:2] / point[2] * 600 + (320, 240), 600 * 0.0335 / point[2]
        found = Detections([np.r_[center - half, center + half]], [1.0], [0], [point])
        results.append(tracker.update(replace(FRAME, timestamp_s=index / rate_hz), found))
    return {found.track_ids[0] for found in results}, np.array([found.velocities_m_s[0] for found in results])


@pytest.mark.parametrize(("range_m", "speed", "rate_hz"), [(2, 3, 30), (0.8, 3, 30), (4, 10, 30), (2, 3, 10)])
def test_a_fast_small_ball_keeps_its_id(range_m, speed, rate_hz):
    ids, velocities = ball([(speed * (index - 9) / rate_hz, 0, range_m) for index in range(19)], rate_hz)
    known = velocities[np.isfinite(velocities[:, 0])]
    assert ids == {1} and len(known) >= 14
    errors = np.linalg.norm(known - (speed, 0, 0), axis=1) / speed
    assert errors[0] < 0.12 and errors[2:].max() < 0.02


def test_a_thrown_ball_keeps_its_id_through_its_arc():
    times_s = np.arange(24) / 30
    ids, velocities = ball(np.c_[2 * times_s - 1, 4.9 * times_s**2 - 4 * times_s, 3 - times_s])
    assert ids == {1} and velocities[-1] == pytest.approx([2, 3.5, -1], abs=1)


def test_a_still_object_has_no_velocity_until_it_is_known():
    rng, firsts = np.random.default_rng(0), []
    for _ in range(40):
        ids, velocities = ball(np.c_[np.zeros((14, 2)), rng.normal(3, 0.02, 14)])
        assert ids == {1} and np.isnan(velocities[:10]).all()
        firsts.append(np.linalg.norm(velocities[np.isfinite(velocities[:, 0])][0]))
    assert np.percentile(firsts, 95) < 0.12


def test_frames_without_times_get_ids_and_no_velocity():
    tracker = Tracker()
    for index in range(30):
        found = see(tracker, None, walker(index / 10))
        assert found.track_ids == [1] and np.isnan(found.velocities_m_s).all()
