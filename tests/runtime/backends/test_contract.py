"""What every row of BACKENDS must do. A new row adds a way to write its model to `WRITERS`."""

from contextlib import closing, nullcontext

import numpy as np
import pytest
from fake_cuda_libraries import fake_onnx_cuda, fake_torch_cuda
from fake_tensorrt_builder import fake_board
from toy_model import SPEC, toy_sample, write_toy

from rgbd_edge.core.backend import OUTPUT_NAMES, blank_inputs
from rgbd_edge.core.errors import BackendError, InputError, ModelError
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.runtime.backends import BACKENDS, auto, open_backend


def write_checkpoint(folder, spec):
    torch = pytest.importorskip("torch")
    from rgbd_edge.models.checkpoint import save_checkpoint
    from rgbd_edge.models.registry import build_network

    torch.manual_seed(0)
    network = build_network(spec.replace(architecture="compact"))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    # Fitted statistics keep an untrained network's signal from fading before the head.
    batch = {
        "color": torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8),
        "depth": torch.rand(2, 64, 64) + 1,
    }
    network(**{name: batch[name] for name in blank_inputs(spec)})
    save_checkpoint(network, folder / "model.safetensors")
    return folder / "model.safetensors"


def write_onnx(folder, spec):
    return write_toy(folder / "model.onnx", spec=spec)


WRITERS = {
    "onnxruntime": write_onnx,
    "onnxruntime-cuda": write_onnx,
    "openvino": write_onnx,
    "tensorrt": write_onnx,
    "torch": write_checkpoint,
    "torch-cuda": write_checkpoint,
}
STAND_INS = {"onnxruntime-cuda": fake_onnx_cuda, "tensorrt": fake_board, "torch-cuda": fake_torch_cuda}
every_backend = pytest.mark.parametrize("name", BACKENDS, indirect=True)


@pytest.fixture
def name(request, tmp_path, monkeypatch):
    """A back end's name, with a stand-in for any GPU that it needs."""
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(auto, "has_gpu", lambda: False)
    with STAND_INS.get(request.param, nullcontext)():
        yield request.param


@every_backend
@pytest.mark.parametrize("inputs", ["both", "color", "depth"])
def test_outputs_follow_the_contract_and_the_inputs(name, inputs, tmp_path):
    spec = SPEC.replace(inputs=inputs)
    with closing(open_backend(WRITERS[name](tmp_path, spec), name)) as backend:
        assert (backend.name, backend.spec.inputs) == (name, inputs)
        assert backend.inputs.keys() == blank_inputs(spec).keys()
        blank = backend.run()["scores"].copy()
        InputWriter(spec, backend.inputs).write(toy_sample(5).frame)
        first = {key: value.copy() for key, value in backend.run().items()}
        assert [first[key].shape for key in OUTPUT_NAMES] == [(1, 8, 4), (1, 8), (1, 8)]
        assert [first[key].dtype for key in OUTPUT_NAMES] == [np.float32, np.float32, np.int32]
        assert not np.array_equal(first["scores"], blank)
        assert all(np.array_equal(first[key], value) for key, value in backend.run().items())
    backend.close()


@every_backend
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_gets_one_line(name, share, tmp_path, capfd):
    path = WRITERS[name](tmp_path, SPEC)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ModelError, match=f"{path.name}.*(truncated|empty)") as caught:
        open_backend(path, name)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


@every_backend
def test_a_newer_format_asks_for_an_upgrade(name, tmp_path):
    with pytest.raises(ModelError, match="Upgrade rgbd-edge"):
        open_backend(WRITERS[name](tmp_path, SPEC.replace(format_version=99)), name)


@pytest.mark.parametrize("name", ["onnxruntime", "tensorrt", "torch"], indirect=True)
def test_auto_picks_by_file_and_says_so(name, tmp_path, caplog):
    with (
        caplog.at_level("INFO", "rgbd_edge"),
        closing(open_backend(WRITERS[name](tmp_path, SPEC))) as backend,
    ):
        assert backend.name == name
    assert f"on {name}" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "hailo"}, BackendError, "no back end 'hailo'.*onnxruntime"),
        ({"backend": "torch"}, BackendError, "Use `backend` onnxruntime"),
        ({"threads": 0}, InputError, "threads"),
    ],
)
def test_what_cannot_be_had_is_an_error(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        open_backend(write_toy(tmp_path / "toy.onnx"), **options)
