import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path, check_outputs, write_atomic


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "new" / "out.json"
    write_atomic(path, b"old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_bytes(b"half")
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write_atomic(tmp_path, b"")


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A dataset whose depth lies elsewhere, a model, and other names for both."""
    for name in ("data/color/1.png", "data/train.json", "data/report.html", "disk/depth/1.png", "model.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "data/depth").symlink_to(tmp_path / "disk/depth")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "alias").symlink_to("data")
    (tmp_path / "link.jsonl").symlink_to("data/train.json")
    (tmp_path / "hard.jsonl").hardlink_to(tmp_path / "data/train.json")
    (tmp_path / "hard.onnx").hardlink_to(tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return {"model": "model.onnx", "data": ["data", "realsense"]}


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        *((name, "write over") for name in ("model.onnx", "~/model.onnx", "data/../model.onnx", "hard.onnx")),
        *((name, "write over") for name in ("alias", "hard.jsonl")),
        *(
            (name, "lies in")
            for name in ("data/train.json", "alias/new.json", "data/new/1.png", "link.jsonl")
        ),
        ("disk/depth/2.png", "lies in"),
        ("disk", "holds"),
        (".", "holds"),
    ],
)
def test_an_output_keeps_off_the_inputs(work, output, fault):
    with pytest.raises(InputError, match=fault):
        check_outputs({"output": output}, work)


@pytest.mark.parametrize("output", ["new.json", "disk/new.png", "data/mine.safetensors", "data/report.html"])
def test_an_output_that_no_reader_takes_is_allowed(work, output):
    assert check_outputs({"output": output, "unset": None}, work) is None


@pytest.mark.parametrize("other", ["./out", "out/inside.json"])
def test_two_outputs_do_not_share_a_place(work, other):
    with pytest.raises(InputError, match="both write"):
        check_outputs({"first": "out", "second": other}, {})
