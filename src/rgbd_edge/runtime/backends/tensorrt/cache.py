"""Checked engines on disk: a plain plan, and beside it a record of what it was built from and for."""

import logging
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

import rgbd_edge
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.system import cache_folder

_log = logging.getLogger(__name__)


class Machine(msgspec.Struct, frozen=True):
    """All that a plan and its timings are tied to."""

    tensorrt: str
    gpu: str
    compute_capability: str
    platform: str
    multiprocessors: int = 0
    memory_gib: int = 0

    def __str__(self) -> str:
        size = f"{self.multiprocessors} SMs, {self.memory_gib} GiB, " if self.multiprocessors else ""
        return f"{self.tensorrt} on {self.gpu} ({self.compute_capability}, {size}{self.platform})"


class _Record(msgspec.Struct):
    model_sha256: str
    machine: Machine
    plan_sha256: str


class EngineCache:
    """The place of one model's engine for one machine. Names come from content, never from file names."""

    def __init__(self, onnx_bytes: bytes, machine: Machine) -> None:
        self.folder = cache_folder() / "engines"
        self._machine, self._model_sha256 = machine, _digest(onnx_bytes)
        machine_key = _digest(msgspec.json.encode(machine))[:12]
        self.plan_path = self.folder / f"{self._model_sha256[:16]}-{machine_key}.plan"
        self._record_path = self.plan_path.with_suffix(".json")
        self.refusal_path = self.plan_path.with_suffix(f".{rgbd_edge.__version__}.refused")
        self._timings_path = self.folder / f"{machine_key}.timings"

    def read_plan(self) -> bytes | None:
        """The plan, only if it is byte for byte the one that was checked for this model and machine."""
        plan = _read(self.plan_path)
        return plan if _read_record(self._record_path) == self._record(plan) else None

    def why_missing(self) -> str:
        """Why `read_plan` found nothing."""
        for path in [self._record_path, *self.folder.glob(f"{self._model_sha256[:16]}-*.json")]:
            record = _read_record(path)
            if record is not None and record.machine != self._machine:
                return f"its cached engine is for {record.machine}"
            if path == self._record_path and _read(self.plan_path):
                return "its cached engine is damaged or is not the one that was checked"
        return "it has no cached engine"

    def write_plan(self, plan: bytes) -> None:
        self.refusal_path.unlink(missing_ok=True)
        write_atomic(self.plan_path, plan)
        write_atomic(self._record_path, msgspec.json.format(msgspec.json.encode(self._record(plan))))

    def discard_plan(self) -> None:
        for path in self._record_path, self.plan_path:
            path.unlink(missing_ok=True)

    def read_refusal(self) -> str:
        """Why this model's engine failed its check here, or "" if it never did."""
        return _read(self.refusal_path).decode(errors="replace")

    def write_refusal(self, reason: str) -> None:
        write_atomic(self.refusal_path, reason.encode(errors="replace"))

    def read_timings(self) -> bytes:
        stored = _read(self._timings_path)
        return stored[32:] if sha256(stored[32:]).digest() == stored[:32] else b""

    def write_timings(self, timings: bytes) -> None:
        write_atomic(self._timings_path, sha256(timings).digest() + timings)

    def locked(self) -> AbstractContextManager[object]:
        """One build at a time, of any model: two would spoil each other's timings. May raise OSError."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "build.lock")
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            _log.info("Waiting for another program to finish building its engine.")
            return lock.acquire()

    def _record(self, plan: bytes) -> _Record:
        return _Record(self._model_sha256, self._machine, _digest(plan))


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _read_record(path: Path) -> _Record | None:
    try:
        return msgspec.json.decode(_read(path), type=_Record)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
