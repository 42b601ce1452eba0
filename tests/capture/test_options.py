import pytest

from rgbd_edge.capture.options import Mode, choose_mode, parse_mode
from rgbd_edge.core.errors import InputError


@pytest.mark.parametrize("text", ["640x480@30", " 640 X 480 @ 30 fps", "640\u00d7480@30Hz"])
def test_spellings(text):
    assert parse_mode(text) == Mode(640, 480, 30)


@pytest.mark.parametrize("text", ["", "vga", "640x0", "640x480@", "640x480x30"])
def test_mistakes(text):
    with pytest.raises(InputError, match="640x480@30"):
        parse_mode(text)


@pytest.mark.parametrize(("asked", "chosen"), [(None, "848x480@30"), ("1280x720", "1280x720@15")])
def test_the_mode_nearest_the_default_is_chosen(asked, chosen):
    offered = [parse_mode(text) for text in ("320x240@30", "848x480@30", "1280x720@6", "1280x720@15")]
    assert str(choose_mode(asked, offered, Mode(640, 480, 30), "It")) == chosen
