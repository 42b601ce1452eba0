import json

import pytest

from rgbd_edge import open_source
from rgbd_edge.core.errors import InputError


@pytest.mark.parametrize("sensor", ["", "_xyz"])
def test_each_image_has_its_own_camera_and_scale(recording, sensor):
    folder = recording(["000002", "000010"], ["000002", "000010"])
    (folder / "camera.json").unlink()
    (folder / "color").rename(folder / f"rgb{sensor}")
    (folder / "depth").rename(folder / f"depth{sensor}")
    entries = {n: {"cam_K": [n, 0, 4, 0, n, 3, 0, 0, 1], "depth_scale": n / 10} for n in (2, 10)}
    (folder / f"scene_camera{sensor}.json").write_text(json.dumps(entries))
    played = [(frame.intrinsics.fx, frame.depth[0, 0]) for frame in open_source(folder)]
    assert played == [(2, pytest.approx(0.3)), (10, 1.5)]
    (folder / f"scene_camera{sensor}.json").write_text(json.dumps({2: entries[2]}))
    with pytest.raises(InputError, match=r"no entry for .*000010"):
        open_source(folder)
