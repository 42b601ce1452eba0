"""The one place where an ONNX Runtime session is made."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.system import usable_cores

# ONNX Runtime's errors share no base class.
ERRORS = (
    native.EPFail,
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.NotImplemented,
    native.RuntimeException,
    RuntimeError,
)
_FATAL_ONLY = 4  # errors reach the caller as exceptions, so the log would repeat them
_SETTINGS = {
    # Workers spin between layers but sleep between frames, which leaves the cores to the rest of the robot.
    "session.force_spinning_stop": "1",
    # A long spin doubles the latency once other programs want the cores. Older versions ignore this key.
    "session.intra_op.spin_duration_us": "50",
}
# JetPack 6's 1.18 can give two live tensors one buffer, and is then wrong from the second run on.
_PLANS_MEMORY_SAFELY = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 20)
# This rewrite quantizes what an export left in float, and with FP16 scales it ruins the biases.
_UNWANTED_REWRITES = ["WeightBiasQuantization"]


def open_session(
    model: Path | bytes,
    path: Path = Path("the graph"),
    *,
    threads: int | None = None,
    basic: bool = False,
    save_to: Path | None = None,
    provider: str | tuple[str, dict[str, str]] = "CPUExecutionProvider",
    settings: Mapping[str, str] | None = None,
) -> ort.InferenceSession:
    """Load a graph, or raise a `ModelError` that calls it `path`.

    Args:
        threads: By default, the cores that this process may use. ONNX Runtime would count the machine's.
        basic: Only fold constants and make other rewrites that keep to standard operators.
        save_to: Where to write the rewritten graph.
        settings: More of ONNX Runtime's session configuration entries.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or usable_cores()
    options.log_severity_level = _FATAL_ONLY
    options.enable_mem_pattern = options.enable_mem_reuse = _PLANS_MEMORY_SAFELY
    if basic:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    if save_to:
        options.optimized_model_filepath = str(save_to)
    for key, value in {**_SETTINGS, **(settings or {})}.items():
        options.add_session_config_entry(key, value)
    try:
        return ort.InferenceSession(
            model, options, [provider], enable_fallback=False, disabled_optimizers=_UNWANTED_REWRITES
        )
    except (native.InvalidProtobuf, native.NoModel) as error:
        raise ModelError(f"{path} is truncated or is not an ONNX file. Copy or export it again.") from error
    except ERRORS as error:
        if isinstance(model, Path) and not model.stat().st_size:
            raise ModelError(f"{path} is empty. Copy or export it again.") from error
        raise ModelError(
            f"ONNX Runtime {ort.__version__} cannot load {path} "
            f"({brief(str(error).rpartition('failed:')[2])}). "
            "Upgrade onnxruntime, or export the model again with rgbd-export where a newer one is installed."
        ) from error
