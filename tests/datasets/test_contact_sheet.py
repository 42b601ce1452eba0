import numpy as np
import pytest
from PIL import Image
from toy_model import ToyDataset

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.check import write_contact_sheet


def test_the_box_surrounds_its_object_on_color_and_on_depth(tmp_path):
    write_contact_sheet(tmp_path / "sheet.PNG", {"train": ToyDataset([6])})
    sheet = np.asarray(Image.open(tmp_path / "sheet.PNG"))
    for half in sheet[:, :320], sheet[:, 320:]:
        rows, columns = np.nonzero((half == (0x40, 0xFF, 0x70)).all(axis=2))
        assert (columns.min(), columns.max(), rows.max() - rows.min()) == (120, 180, 60)
        inside, outside = half[rows.max() - 8, 150], half[rows.max() + 8, 150]
        assert inside[0] > 200 > outside[0]  # red on color, and yellow for near on depth


def test_a_name_that_is_no_picture_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.jpg or \.png"):
        write_contact_sheet(tmp_path / "train.json", {"train": ToyDataset()})
