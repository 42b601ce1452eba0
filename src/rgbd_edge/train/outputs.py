"""The files that training writes. None of them replaces an input or an earlier model."""

import itertools
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import Paths, StrPath, check_outputs
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.system import import_sdk

if TYPE_CHECKING:
    from rgbd_edge.models.network import Network

_logger = logging.getLogger(__name__)


def checkpoint_path(output: StrPath) -> Path:
    if not is_checkpoint(path := Path(output).expanduser()):
        raise InputError(f"The name of `output` must end in .safetensors, and {path} does not.")
    return path


def resume_path(output: Path) -> Path:
    """The file beside a checkpoint from which an unfinished run goes on."""
    return output.with_name(f"{output.name}.resume")


def require_free(output: Path, inputs: Mapping[str, Paths], resume: bool = False) -> None:
    """Refuse, before any work, a checkpoint that could not be written or would cost another file."""
    check_outputs({"output": output}, inputs)
    if _is_taken(output):
        raise InputError(
            f"{output} exists, and a finished model is never replaced. "
            "Give `output` another name, or delete that file if you no longer need it."
        )
    if not resume and resume_path(output).exists():
        raise InputError(
            f"{resume_path(output)} holds an unfinished run. "
            "Go on with `resume`, give `output` another name, or delete it to start over."
        )
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"{folder} is not a folder that you may write in. Give `output` another place.")


def save_new(network: "Network", output: Path) -> Path:
    """Write the checkpoint. If `output` was taken during the work, both models are kept."""
    from rgbd_edge.models.checkpoint import save_checkpoint

    others = (output.with_stem(f"{output.stem}.{number}") for number in itertools.count(2))
    path = next(one for one in itertools.chain([output], others) if not _is_taken(one))
    if path != output:
        _logger.warning("Something else wrote %s meanwhile, so this model goes to %s.", output, path)
    save_checkpoint(network, path)
    return path


def _is_taken(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


class CurveLog:
    """A run's curves, in a folder beside its checkpoint that TensorBoard reads.

    The library's SummaryWriter writes from a thread, whose death on a full disk would hang the training.
    """

    def __init__(self, output: Path, first_step: int) -> None:
        import_sdk("tensorboardX", "Training", 'In the rgbd-edge checkout, run: pip install ".[train]"')
        from tensorboardX.record_writer import RecordWriter

        folder = output.absolute().with_suffix(".logs")
        folder.mkdir(exist_ok=True)
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}"))
        self._write(file_version="brain.Event:2")
        # TensorBoard then hides what an interrupted run logged after its last saved step.
        self._write(step=first_step, session_log={"status": "START"})

    def add(self, step: int, values: Mapping[str, float]) -> None:
        points = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._write(step=step, summary={"value": points})

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
