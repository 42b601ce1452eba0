"""The file beside a checkpoint from which an unfinished run goes on."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.models.checkpoint import read_tensors, write_tensors


def resume_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")


def check_resume(path: Path, resume: bool) -> None:
    if resume and not path.exists():
        raise InputError(f"There is no {path} to resume from. Leave out --resume.")
    if not resume and path.exists():
        raise InputError(f"{path} holds an unfinished run. Go on with --resume, or delete it to start over.")


def save_state(path: Path, tensors: dict[str, Tensor], identity: dict[str, Any], elapsed_s: float) -> None:
    write_tensors(path, tensors, {"run": json.dumps(identity), "elapsed_s": str(elapsed_s)})


def load_state(path: Path, identity: dict[str, Any]) -> tuple[dict[str, Tensor], float]:
    """The tensors, and the seconds that the run has used."""
    tensors, metadata = read_tensors(path)
    before, now = json.loads(metadata.get("run", "{}")), json.loads(json.dumps(identity))
    if changed := [f"{key} was {before.get(key)}" for key in now if now[key] != before.get(key)]:
        raise InputError(f"{path} is from another run: {', '.join(changed)}. Repeat its options.")
    return tensors, float(metadata["elapsed_s"])
