"""Building a model's TensorRT engine ahead of its first use."""

from pathlib import Path

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import STARTER_FP16, is_checkpoint, model_path
from rgbd_edge.core.parity import Parity
from rgbd_edge.export.samples import MAX_FRAMES, read_samples
from rgbd_edge.runtime.backends.tensorrt.engines import Engines


def build_ahead(
    model: str | Path, data: str | Path | None = None, **source_options: object
) -> tuple[Path, Parity]:
    """The plan that `Detector` will load, and how it agrees with `model` on `data` or on simulated frames."""
    path = model_path(model, STARTER_FP16)
    if is_checkpoint(path):
        raise InputError(
            f"An engine is built from an ONNX file, and {path} is a checkpoint. "
            "Export it with rgbd-export --target tensorrt first."
        )
    engines = Engines(path)
    if data is None:
        return engines.prepare()
    return engines.prepare(read_samples(data, engines.spec, MAX_FRAMES, **source_options).held_out)
