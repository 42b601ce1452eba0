"""What a training run is asked to do, and what it gives back. Imports no torch."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import msgspec
import numpy as np

from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.spec import Inputs, require_size_px

if TYPE_CHECKING:
    from rgbd_edge.bench.accuracy import Accuracy

DEFAULT_MINUTES = 15.0
RANDOM = "random"  # as `init`: no pretrained weights


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that decides the weights. A run resumes only under the recipe that started it.

    The run ends at `steps` or after `minutes`, whichever comes first, and its schedule fits that end.
    Left as None, the architecture's settings come from `init` or from their defaults.
    """

    architecture: str | None = None
    options: dict[str, Any] = {}  # the architecture's own
    inputs: Inputs | None = None
    size_px: tuple[int, int] | None = None
    init: str | None = None  # a checkpoint, an imported .onnx file, "starter" or RANDOM
    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 16
    learning_rate: float = 3e-3
    drop_depth: float = 0.3  # the share of pictures without it; color has more to learn than depth
    drop_color: float = 0.12
    mirror: bool | None = None  # by default, unless a class is named left or right
    mixed_precision: bool = True  # on a GPU that has bfloat16
    freeze: bool = True  # the first color stages, where they start from trained weights
    seed: int = 0
    gray_as_depth: bool = False  # the depth stream is shown the color image instead

    @classmethod
    def checked(cls, options: Mapping[str, Any], **arguments: Any) -> "Recipe":
        """From a caller's arguments, of which those that are None were left out."""
        own, given = ({k: _plain(v) for k, v in one.items() if v is not None} for one in (options, arguments))
        recipe = cls(options=own, **given)
        require_choice("inputs", recipe.inputs, get_args(Inputs))
        require_size_px(recipe.size_px)
        for name, least in ("steps", 1), ("batch_size", 2), ("seed", 0):
            require_number(name, getattr(recipe, name), least, whole=True)
        require_number("minutes", recipe.minutes, 0.01)
        require_number("learning_rate", recipe.learning_rate, 0)
        require_number("drop_depth", recipe.drop_depth, 0, 0.8)
        if not isinstance(recipe.init, str | None):
            raise InputError(
                f"`init` must be a checkpoint, an .onnx file, 'starter' or 'random', not {recipe.init!r}."
            )
        return recipe

    def replace(self, **changes: Any) -> "Recipe":
        return msgspec.structs.replace(self, **changes)

    def by_name(self) -> dict[str, Any]:
        """Its fields and its architecture's options, as JSON holds them."""
        named = msgspec.json.decode(msgspec.json.encode(self))
        return named.pop("options") | named

    def mirrors(self, labels: tuple[str, ...]) -> bool:
        """By default, not where a mirror would turn "left_glove" or "arrowRight" into another class."""
        words = {
            word.lower() for label in labels for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", label)
        }
        return words.isdisjoint({"left", "right"}) if self.mirror is None else self.mirror

    def progress(self, step: int, elapsed_s: float) -> float:
        by_step = step / self.steps if self.steps else 0.0
        minutes = self.minutes or (None if self.steps else DEFAULT_MINUTES)
        return max(by_step, elapsed_s / (60 * minutes)) if minutes else by_step


DEFAULTS = Recipe()


@dataclass(frozen=True)
class FitResult:
    """What `fit` made.

    Attributes:
        path: The checkpoint.
        labels: The classes that it finds.
        steps: How many were taken. 0 for a model that is solved without steps.
        epochs: How often training went through the frames.
        elapsed_s: The time that training took, before an interruption too.
        loss: Of the last step, or None without steps.
        accuracy: On the validation frames, or None without any.
        threshold: The score from which the model's detections count, unless its user gives another.
        warnings: What is wrong with the run, in sentences. They are logged too.
        licence_notice: For a model made from an imported detector, a sentence on the licence that it keeps.
    """

    path: Path
    labels: tuple[str, ...]
    steps: int
    epochs: float
    elapsed_s: float
    loss: float | None
    accuracy: "Accuracy | None"
    threshold: float | None = None
    warnings: tuple[str, ...] = ()
    licence_notice: str | None = None

    def summary(self) -> str:
        text = f"{self.elapsed_s / 60:.1f} min"
        if self.loss is not None:
            text = f"step {self.steps}, epoch {self.epochs:.1f}, {text}, loss {self.loss:.3f}"
        if self.accuracy:
            text += f", val AP {self.accuracy.ap:.3f}, AP50 {self.accuracy.ap50:.3f}"
        return text if self.threshold is None else f"{text}, threshold {self.threshold:g}"


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """What a run or a sweep had otherwise than it has now, or "" if nothing."""
    keys = [key for key in {**now, **before} if now.get(key) != before.get(key)]
    return ", ".join(f"{key} was {before.get(key, 'not given')}" for key in keys)


def _plain(value: Any) -> Any:
    """Paths, NumPy's numbers and lists, as a recipe stores them."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value) in (list, tuple):
        return tuple(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
