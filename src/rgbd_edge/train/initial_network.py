"""The network that a recipe starts from."""

from pathlib import Path

import msgspec

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, model_path
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.checkpoint import build_network, load_checkpoint
from rgbd_edge.models.compact.network import Compact
from rgbd_edge.models.network import Network
from rgbd_edge.train.objectives import OBJECTIVES, objective_of
from rgbd_edge.train.settings import Recipe
from rgbd_edge.train.thin_start import thinned_for, width_of
from rgbd_edge.train.transfer import transfer_weights
from rgbd_edge.train.yolov2_start import load_darknet, load_depth_stream, open_depth_only


def initial_network(recipe: Recipe, training: Dataset, resume: bool) -> Network:
    source = starting_checkpoint(recipe)
    spec = requested_spec(recipe, training.labels, source)
    if source and recipe.darknet:
        raise InputError("--init already gives the first weights. Leave out --darknet, or it.")
    if recipe.darknet and (spec.architecture != "yolov2" or spec.options.get("width", 1) != 1):
        raise InputError("Darknet-19's weights fit only --model yolov2 at --width 1. Leave out --darknet.")
    depth_only = None
    if recipe.depth_from:
        depth_only, spec = open_depth_only(Path(recipe.depth_from), spec)
    spec = objective_of(spec.architecture).prepare(spec, training)
    # A checkpoint of another shape leaves color layers unfilled; those get ImageNet's weights.
    covered = source is not None and (source.spec.uses_color or source.spec.inputs == spec.inputs)
    imagenet = not (resume or covered or recipe.init == "random")
    network = build_requested(spec, pretrained=imagenet)
    if imagenet and isinstance(network, Compact) and width_of(network) < 1:
        # A fusion at level 1 would stand between the stem and its reader.
        whole = spec.options | {"width": 1.0, "fuse_at": 2 if network.fuse_at == 1 else network.fuse_at}
        wide = build_requested(spec.replace(options=whole), pretrained=True)
        transfer_weights(thinned_for(network, wide, training), network)
    if source and not resume:
        transfer_weights(thinned_for(network, source, training), network)
    if recipe.darknet:
        load_darknet(network, Path(recipe.darknet))
    if depth_only:
        load_depth_stream(network, depth_only)
    return network


def starting_checkpoint(recipe: Recipe) -> Network | None:
    if recipe.init is None or recipe.init == "random":
        return None
    source = load_checkpoint(model_path(recipe.init, STARTER_CHECKPOINT))
    found, wanted = source.spec.architecture, [recipe.architecture] if recipe.architecture else OBJECTIVES
    if found not in wanted:
        raise InputError(f"--init needs a {' or '.join(wanted)} model, and {recipe.init} is {found}.")
    return source


def requested_spec(recipe: Recipe, labels: tuple[str, ...], source: Network | None) -> ModelSpec:
    architecture = recipe.architecture or "compact"
    defaults = objective_of(architecture).spec_defaults
    base = source.spec if source else ModelSpec(architecture=architecture, labels=labels, **defaults)
    return base.resized(recipe.size_px or base.size_px).replace(
        options=base.options | recipe.options,
        inputs=recipe.inputs or base.inputs,
        labels=labels,
    )


def build_requested(spec: ModelSpec, pretrained: bool = False) -> Network:
    try:
        return build_network(spec, pretrained)
    except msgspec.ValidationError as error:
        raise InputError(
            f"An option does not suit --model {spec.architecture} ({error}). Change it or leave it out."
        ) from error
