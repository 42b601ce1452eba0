"""From a recipe to its architecture, its spec and its first weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from rgbd_edge.core.errors import InputError, brief, printable, require_choice
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, model_path
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.architecture import Architecture, Start
from rgbd_edge.models.checkpoint import load_checkpoint, read_spec
from rgbd_edge.models.imported.network import NAME as IMPORTED
from rgbd_edge.models.network import Network
from rgbd_edge.models.registry import ARCHITECTURES, DEFAULT_ARCHITECTURE
from rgbd_edge.train.onnx_start import load_onnx
from rgbd_edge.train.recipe import RANDOM, Recipe


def init_path(recipe: Recipe) -> Path | None:
    return None if recipe.init in (None, RANDOM) else model_path(str(recipe.init), STARTER_CHECKPOINT)


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def licence_notice(spec: ModelSpec) -> str | None:
    """For a model that was made from another project's weights."""
    if spec.architecture != IMPORTED:
        return None
    stated = spec.options["licence"]
    terms = (
        f": {printable(brief(stated))}"
        if stated
        else ", which that file does not state. Look it up before you ship"
    )
    return f"This model is made from an imported detector, and keeps its licence{terms}."


def requested(recipe: Recipe, labels: tuple[str, ...]) -> tuple[Architecture, ModelSpec]:
    """What the recipe leaves open is as in its `init`, or else as the architecture has it."""
    require_choice("model", recipe.architecture, [name for name, one in ARCHITECTURES.items() if one.start])
    name = recipe.architecture or DEFAULT_ARCHITECTURE
    base = ModelSpec(architecture=name, labels=labels, **ARCHITECTURES[name].spec_defaults)
    if path := init_path(recipe):
        if not ARCHITECTURES[name].loss:
            raise InputError(f"{name} is solved from the frames alone. Leave out `init`.")
        base = load_onnx(path).spec.replace(inputs="both") if _is_onnx(path) else read_spec(path)
        wanted = [name] if recipe.architecture else [name for name, one in ARCHITECTURES.items() if one.loss]
        if (name := base.architecture) not in wanted:
            raise InputError(f"`init` needs a {' or '.join(wanted)} model, and {recipe.init} is {name}.")
    elif name == IMPORTED:
        raise InputError("Give `init` the .onnx file that rgbd-export made of the detector to start from.")
    architecture = ARCHITECTURES[name]
    for option in recipe.options:
        owners = [key for key, one in ARCHITECTURES.items() if option in one.options + one.start_options]
        if not owners:
            raise InputError(f"There is no option `{option}`. Check its spelling.")
        if name not in owners:
            raise InputError(f"`{option}` does not suit {name}. It is for the `model` {' or '.join(owners)}.")
    options = {key: value for key, value in recipe.options.items() if key in architecture.options}
    spec = base.resized(recipe.size_px or base.size_px)
    return architecture, spec.replace(
        options=base.options | options, inputs=recipe.inputs or base.inputs, labels=labels
    )


def initial_network(recipe: Recipe, training: Dataset, resume: bool = False) -> Network:
    """A run that resumes brings its own weights, and needs only the shape."""
    architecture, spec = requested(recipe, training.labels)
    source = None
    if not resume and (path := init_path(recipe)):
        source = load_onnx(path) if _is_onnx(path) else load_checkpoint(path)
    pretrained = not resume and recipe.init != RANDOM
    options = {key: value for key, value in recipe.options.items() if key in architecture.start_options}
    mirror = recipe.mirrors(training.labels)
    assert architecture.start is not None
    with checking_options(spec):
        return architecture.start(
            Start(spec, training, source, pretrained, recipe.seed, mirror, load_checkpoint), **options
        )


@contextmanager
def checking_options(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise InputError(
            f"An option does not suit {spec.architecture} ({error}). Change it or leave it out."
        ) from error
