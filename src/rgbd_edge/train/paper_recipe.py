"""The transfer recipe of Ophoff et al. (2019): a depth-only network first, and the fused one from it."""

import logging
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.train.fit import Status, fit
from rgbd_edge.train.ranks import ALONE, Ranks
from rgbd_edge.train.run_state import resume_path
from rgbd_edge.train.settings import Recipe

logger = logging.getLogger(__name__)


def depth_only_path(output: Path) -> Path:
    return output.parent / f"{output.stem}.depth-only{output.suffix}"


def fit_in_stages(
    training: Dataset,
    validation: Dataset | None,
    output: Path,
    recipe: Recipe,
    *,
    resume: bool = False,
    ranks: Ranks = ALONE,
    **settings: Any,
) -> Status:
    """`fit`, after training a depth-only network if the recipe needs one. Each stage has the whole budget."""
    has_depth_stream = recipe.inputs in (None, "both") and recipe.options.get("fuse_at") != 0
    if recipe.darknet and not recipe.depth_from and has_depth_stream and is_checkpoint(output):
        depth_only = depth_only_path(output)
        second_began, first_open, first_saved = ranks.from_leader(
            lambda: [path.exists() for path in (resume_path(output), resume_path(depth_only), depth_only)]
        )
        if not second_began:
            if first_open or not (resume and first_saved):
                if ranks.leads:
                    logger.info("First the depth-only network, into %s.", depth_only)
                first = replace(recipe, inputs="depth")
                fit(training, validation, depth_only, first, resume=resume, ranks=ranks, **settings)
            resume = False
        recipe = replace(recipe, depth_from=str(depth_only))
    return fit(training, validation, output, recipe, resume=resume, ranks=ranks, **settings)
