"""What a sweep tries, and the folder in which it keeps its runs."""

from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json, write_atomic
from rgbd_edge.core.spec import Inputs
from rgbd_edge.train.recipe import Recipe, differences

PLAIN = "plain"
VARIANTS: dict[str, dict[str, Any]] = {
    PLAIN: {},
    "fuse-activation": {"fuse_activation": True},
    "depth-colors": {"depth_colors": True},
}


class Candidate(msgspec.Struct, frozen=True):
    """A baseline, which has one sensor and no level, or a fused network."""

    inputs: Inputs
    level: int | None = None
    variant: str = PLAIN

    @property
    def name(self) -> str:
        if self.level is None:
            return f"{self.inputs}-only"
        return f"level-{self.level}" + ("" if self.variant == PLAIN else f"-{self.variant}")

    def recipe(self, base: Recipe, seed: int) -> Recipe:
        options = (
            base.options | VARIANTS[self.variant] | ({} if self.level is None else {"fuse_at": self.level})
        )
        return base.replace(inputs=self.inputs, options=options, seed=seed)


COLOR_ONLY, DEPTH_ONLY = Candidate("color"), Candidate("depth")


class Run(msgspec.Struct, frozen=True):
    """A finished run, and its scores on `val`."""

    candidate: Candidate
    seed: int
    ap: float
    ap50: float
    frames: int
    training_s: float | None  # None if the sweep was interrupted between the run and its record


class Conditions(msgspec.Struct, frozen=True):
    """What runs must share to be compared."""

    recipe: Recipe
    labels: tuple[str, ...]
    train_frames: int
    val_frames: int
    data_digest: str
    stream_steps: int = 0

    def by_name(self) -> dict[str, Any]:
        named = msgspec.structs.asdict(self)
        return named.pop("recipe").by_name() | named


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.report_path, self.plot_path = path, path / "sweep.json", path / "sweep.png"
        self._conditions_path, self._runs_path = path / "conditions.json", path / "runs"

    def equal_treatment(self) -> dict[str, Any]:
        """The settings under which no run has a handicap. A sweep under way keeps its own."""
        equal = {"drop_depth": 0.0, "drop_color": 0.0, "freeze": False}
        begun = self._conditions_path.exists() and self._has_runs()
        return {name: getattr(self.conditions().recipe, name) for name in equal} if begun else equal

    def require_own(self) -> None:
        """Refuse a place whose files of these names are not a sweep's."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give `output` a folder.")
        if self._conditions_path.exists():
            self.conditions()
        elif self.report_path.exists() or self.plot_path.exists() or self._has_runs():
            raise InputError(
                f"{self.path} holds results but no {self._conditions_path.name}, and a sweep would replace "
                "them. Give `output` another folder."
            )

    def begin(self, conditions: Conditions) -> None:
        self._runs_path.mkdir(parents=True, exist_ok=True)
        with FileLock(self._runs_path / ".conditions.lock"):
            # A sweep that failed before its first run began binds the folder to nothing.
            if not self._conditions_path.exists() or not self._has_runs():
                write_json(self._conditions_path, conditions)
            before = self.conditions()
        if changed := differences(before.by_name(), conditions.by_name()):
            raise InputError(
                f"{self.path} holds another sweep: {changed}. "
                "Repeat its dataset and options, or choose another folder."
            )

    def conditions(self) -> Conditions:
        return read_json(self._conditions_path, Conditions, "a sweep's conditions")

    def checkpoint(self, candidate: Candidate, seed: int) -> Path:
        return self._runs_path / f"{candidate.name}-seed-{seed}.safetensors"

    def stream(self, baseline: Candidate) -> Path:
        """The one-sensor network from which that sensor's stream starts in every run."""
        return self._runs_path / f"{baseline.inputs}-stream.safetensors"

    def lock(self, checkpoint: Path) -> FileLock:
        """Held while a process trains it. The system frees it if that process dies."""
        return FileLock(self._runs_path / f".{checkpoint.stem}.lock")

    def is_finished(self, candidate: Candidate, seed: int) -> bool:
        return self._record(candidate, seed).exists()

    def finish(self, run: Run) -> None:
        write_json(self._record(run.candidate, run.seed), run)

    def runs(self) -> list[Run]:
        runs = [read_json(path, Run, "a sweep's run") for path in self._runs_path.glob("[!.]*.json")]
        if not runs:
            raise InputError(f"{self.path} holds no finished run. Run the sweep without `report` first.")
        return sorted(runs, key=lambda run: run.seed)

    def _has_runs(self) -> bool:
        return any(self._runs_path.glob("[!.]*"))

    def _record(self, candidate: Candidate, seed: int) -> Path:
        return self.checkpoint(candidate, seed).with_suffix(".json")


def write_json(path: Path, value: msgspec.Struct) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
