import onnx
import pytest
from toy_model import SPEC, toy_graph

from rgbd_edge.core.errors import ModelError
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def edited(change):
    model = onnx.load_from_string(toy_graph())
    change(model)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (toy_graph(metadata={}), "not an rgbd-edge model"),
        (b"PK\x03\x04 a zipped pickle", "not an ONNX file"),
        (edited(lambda model: setattr(model, "ir_version", 999)), "Upgrade onnxruntime"),
        (edited(lambda model: model.graph.output.pop()), "does not give K boxes"),
        (toy_graph(SPEC.replace(size_px=(32, 32))), "does not take the inputs"),
        (toy_graph(metadata=SPEC.replace(inputs="color").to_metadata()), "does not take the inputs"),
    ],
    ids=["foreign", "not-onnx", "new-onnx", "outputs", "size", "sensors"],
)
def test_a_file_outside_the_contract_is_refused(data, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"m.onnx.*{message}"):
        OnnxRuntimeBackend(tmp_path / "m.onnx")


def test_outputs_are_written_in_place():
    backend = OnnxRuntimeBackend(toy_graph(), threads=2)
    scores = backend.run()["scores"]
    backend.inputs["color"].fill(255)
    backend.run()
    assert scores[0, 0] == pytest.approx(0.6, abs=1e-4)
