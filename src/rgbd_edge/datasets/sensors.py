"""Which sensors a dataset really has. Black color and depth without a value count as absent."""

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import Inputs
from rgbd_edge.datasets.dataset import Dataset, spread

SENSORS = ("color", "depth")
_SAMPLED_FRAMES = 200


def sensors_in(frame: Frame) -> set[str]:
    images = zip(SENSORS, (frame.color, frame.depth), strict=True)
    return {sensor for sensor, image in images if image is not None and (image > 0).any()}


def require_sensors(dataset: Dataset, split: str, inputs: Inputs) -> None:
    absent = set(SENSORS) if inputs == "both" else {inputs}
    for index in spread(len(dataset), _SAMPLED_FRAMES):
        absent -= sensors_in(dataset[index].frame)
        if not absent:
            return
    other = ", or train with --inputs ".join(["", *(sensor for sensor in SENSORS if sensor not in absent)])
    raise InputError(
        f"The {split} split has no {' or '.join(sorted(absent))}, which --inputs {inputs} needs. "
        f"Add those images{other}."
    )
