from dataclasses import replace

import pytest
from toy_model import ToyDataset

from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import require_sensors


@pytest.mark.parametrize("remove", [without_sensor, lambda frame, sensor: replace(frame, **{sensor: None})])
@pytest.mark.parametrize(("sensor", "other"), [("color", "depth"), ("depth", "color")])
def test_an_absent_or_blank_sensor_is_refused_by_name(remove, sensor, other):
    frames = [replace(one, frame=remove(one.frame, sensor)) for one in ToyDataset()]
    for inputs in "both", sensor:
        with pytest.raises(InputError, match=f"val split has no {sensor}.*train with --inputs {other}"):
            require_sensors(frames, "val", inputs)
    require_sensors(frames, "val", other)
    require_sensors([*frames, *ToyDataset([0])], "val", "both")
