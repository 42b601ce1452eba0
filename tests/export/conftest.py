import pytest

from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.export.exporter import export_model


@pytest.fixture(scope="session")
def float_export(tmp_path_factory):
    """The starter's checkpoint as an FP32 file, and the report on it."""
    path = tmp_path_factory.mktemp("export") / "fp32.onnx"
    return path, export_model(STARTER_CHECKPOINT, path)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes") / "data"
    write_dataset(folder, {"train": SimulatedDataset(range(9000, 9040))})
    return folder
