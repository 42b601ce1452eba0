import cv2
import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics, locate
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.locate import MAX_BOXES, measure, segment

CAMERA = Intrinsics(600, 600, 320, 240)
BOX = [200, 100, 300, 400]


def scene(wall_m=4.0, object_m=2.0):
    depth = np.full((480, 640), wall_m, np.float32)
    depth[100:400, 200:300] = object_m
    return depth


def position(depth, box=BOX):
    return locate(Frame(depth=depth, intrinsics=CAMERA), [box])[0]


def test_the_point_lies_on_the_ray_through_the_center():
    assert position(scene()) == pytest.approx([(249.5 - 320) / 300, (249.5 - 240) / 300, 2])


@pytest.mark.parametrize("gap", [np.s_[200:400, 235:265], np.s_[120:380, 220:280], np.s_[110:390, 210:290]])
def test_the_wall_seen_through_an_object_is_not_the_object(gap):
    depth = scene()
    depth[gap] = 4
    assert position(depth)[2] == 2


def test_a_post_in_front_is_not_the_object():
    depth = scene()
    depth[:, 235:265] = 1
    assert position(depth)[2] == 2


def test_a_sloping_floor_in_a_loose_box_is_not_the_object():
    depth = (1 / (0.3 + np.arange(480)[:, None] / 800 + np.arange(640) / 3000)).astype(np.float32)
    depth[200:300, 200:300] = 1.1
    assert position(depth, [160, 160, 340, 340])[2] == pytest.approx(1.1)


@pytest.mark.parametrize("hole", [0, np.nan, np.inf, -np.inf, -1])
@pytest.mark.filterwarnings("error")
def test_holes_are_skipped_and_all_holes_is_unknown(hole):
    depth = scene(object_m=1.5)
    depth[150:350, 210:290] = hole
    assert position(depth)[2] == 1.5
    assert np.isnan(position(scene(object_m=hole))).all()


@pytest.mark.parametrize(
    "box", [[0, 0, 640, 480], [-50, -50, 10, 10], [639, 479, 700, 500], [5, 5, 5.5, 5.5]]
)
def test_boxes_at_the_edge_or_tiny(box):
    assert position(scene(4, 4), box)[2] == 4


@pytest.mark.parametrize("box", [[700, 0, 800, 50], [-90, -90, -5, -5], [50, 50, 20, 20], [np.nan, 0, 9, 9]])
@pytest.mark.filterwarnings("error")
def test_boxes_that_cover_no_pixel_are_unknown(box):
    assert np.isnan(position(scene(), box)).all()


def test_a_cropped_view_gives_what_its_copy_gives():
    depth, boxes = scene()[50:, 150:], [[50, 50, 150, 350], [-9, -9, 40, 40]]
    color, camera = (
        np.dstack([depth * 60, depth * 9, depth]).astype(np.uint8)[..., ::-1],
        CAMERA.cropped(150, 50, None),
    )
    view, copy = Frame(color, depth, camera), Frame(color.copy(), depth.copy(), camera)
    assert np.array_equal(locate(view, boxes), locate(copy, boxes))
    assert np.array_equal(segment(view, boxes), segment(copy, boxes))


@pytest.mark.parametrize("wall_m", [2.0, 2.8, 20])
def test_someone_who_fills_a_quarter_of_their_box_is_not_the_wall(wall_m):
    depth = np.full((480, 640), wall_m, np.float32)
    depth[150:480, 612:640] = depth[290:320, 480:640] = 1.5
    assert position(depth, [480, 150, 640, 480])[2] == 1.5


def test_someone_in_the_strip_that_stereo_misses_is_unknown():
    depth = scene(wall_m=22, object_m=22)
    depth[:, :128] = 0
    assert np.isnan(position(depth, [0, 140, 150, 480])).all()


def test_no_depth_no_camera_or_no_boxes():
    color = np.zeros((480, 640, 3), np.uint8)
    assert np.isnan(locate(Frame(color, intrinsics=CAMERA), [BOX])).all()
    assert np.isnan(locate(Frame(depth=scene()), [BOX])).all()
    assert locate(Frame(depth=scene(), intrinsics=CAMERA), []).shape == (0, 3)
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        locate(Frame(color), np.zeros((4, 6)))


def test_it_beats_the_box_median_on_simulated_scenes():
    errors_m = []
    for seed in range(12):
        made = render_scene(seed, (320, 240))
        depth = made.frame.depth
        for row, z_m in enumerate(locate(made.frame, made.boxes)[:, 2]):
            left, top, right, bottom = made.boxes[row].astype(int)
            own, boxed = depth[(made.instances == row + 1) & (depth > 0)], depth[top:bottom, left:right]
            if len(own) > 50:
                errors_m.append(np.abs(np.array([z_m, np.median(boxed[boxed > 0])]) - np.median(own)))
    ours_m, plain_m = np.mean(errors_m, axis=0)
    assert ours_m < 0.7 * plain_m


@pytest.mark.parametrize(
    "occluder", [[230, 60, 420, 440], [210, 120, 290, 380], [150, 190, 350, 460], [215, 90, 310, 410]]
)
def test_a_detected_occluder_that_hides_most_of_the_box_is_not_the_object(occluder):
    depth = scene()
    depth[occluder[1] : occluder[3], occluder[0] : occluder[2]] = 1.2
    frame = Frame(depth=depth, intrinsics=CAMERA)
    assert locate(frame, [BOX, occluder])[:, 2] == pytest.approx([2, 1.2])
    assert locate(frame, [occluder, BOX])[:, 2] == pytest.approx([1.2, 2])


def test_a_second_box_on_the_same_object_does_not_move_it():
    depth = scene()
    depth[100:400, 200:300] = np.linspace(1.8, 2.2, 100)
    twice = locate(Frame(depth=depth, intrinsics=CAMERA), [BOX, [203, 102, 302, 398]])
    assert np.array_equal(twice[0], position(depth))


def test_a_far_object_stands_out_from_a_wall_behind_it():
    depth = scene(wall_m=36, object_m=30)
    depth[120:380, 220:280] = 36
    assert position(depth)[2] == 30


def test_size_and_share_of_depth_keep_their_rows():
    depth = scene()
    depth[100:175, 200:300] = depth[:50, :50] = 0
    found = measure(Frame(depth=depth, intrinsics=CAMERA), [[np.nan] * 4, BOX, [0, 0, 50, 50]])
    assert found.depth_shares == pytest.approx([0, 0.75, 0], abs=0.04)
    assert found.sizes_m[1] == pytest.approx([1 / 3, 1])
    assert np.isnan(found.sizes_m[[0, 2]]).all()
    assert measure(Frame(depth=depth), [BOX]).depth_shares == found.depth_shares[1]


def test_size_follows_the_lens():
    fisheye = Intrinsics(300, 300, 319.5, 239.5, (0, 0, 0, 0), "fisheye")
    found = measure(Frame(depth=scene(2, 2), intrinsics=fisheye), [[170, 210, 470, 270]])
    assert found.sizes_m[0] == pytest.approx(4 * np.tan([0.5, 0.1]), rel=1e-4)


def test_too_many_boxes_are_refused():
    with pytest.raises(InputError, match="limit"):
        locate(Frame(depth=scene()), [BOX] * (MAX_BOXES + 1))


def test_furniture_behind_a_leaning_person_does_not_pull_them_back():
    depth = scene()
    depth[100:400, 200:300] = np.linspace(1.9, 2.1, 300)[:, None]
    depth[100:400, 200:220] = depth[100:400, 280:300] = 3
    assert position(depth)[2] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize(
    ("index", "boxes", "distance_m"),
    [
        (181, [[500, 150, 640, 480]], 1.5),
        (61, [[0, 171, 49, 480]], 1.6),
        (83, [[1, 19, 111, 480], [0, 264, 119, 476]], 1.25),
    ],
)
def test_real_people_at_the_edge_are_never_the_wall(real_data, index, boxes, distance_m):
    folder = real_data / "people"
    color, depth = (cv2.imread(str(sorted((folder / one).iterdir())[index]), -1) for one in ("rgb", "depth"))
    frame = Frame(color[..., ::-1], depth / 5000, Intrinsics(542.8, 542.6, 315.6, 237.8))
    z_m = locate(frame, boxes)[0, 2]
    assert z_m == pytest.approx(distance_m, rel=0.1) or (np.isnan(z_m) and index != 181)
