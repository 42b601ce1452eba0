"""Every architecture, by the name that its files carry."""

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.architecture import Architecture
from rgbd_edge.models.combo_hod import network as combo_hod
from rgbd_edge.models.combo_hod import start as combo_hod_start
from rgbd_edge.models.compact import loss as compact_loss
from rgbd_edge.models.compact import network as compact
from rgbd_edge.models.compact import start as compact_start
from rgbd_edge.models.gated.network import Gated
from rgbd_edge.models.imported import network as imported
from rgbd_edge.models.imported import start as imported_start
from rgbd_edge.models.network import Network
from rgbd_edge.models.yolov2 import loss as yolov2_loss
from rgbd_edge.models.yolov2 import network as yolov2
from rgbd_edge.models.yolov2 import start as yolov2_start

DEFAULT_ARCHITECTURE = "compact"
ARCHITECTURES: dict[str, Architecture] = {
    "compact": Architecture(
        compact.Compact,
        compact_start.start,
        compact_loss.loss,
        options=compact.Options.__struct_fields__,
        levels=compact.LEVELS,
    ),
    "yolov2": Architecture(
        yolov2.YoloV2,
        yolov2_start.start,
        yolov2_loss.loss,
        options=yolov2.Options.__struct_fields__,
        start_options=("darknet", "depth_from"),
        levels=yolov2.LEVELS,
        spec_defaults={"size_px": yolov2.SIZE_PX, "pad_value": yolov2.PAD_VALUE},
        first_stage=yolov2_start.first_stage,
        stream_option="depth_from",
    ),
    "combo-hod": Architecture(
        combo_hod.ComboHod,
        combo_hod_start.start,
        start_options=("adapt_from", "adaptation"),
        dataset_options=("adapt_from",),
    ),
    imported.NAME: Architecture(
        imported.Imported,
        imported_start.start,
        imported.loss,
        options=("fuse_at", "depth_colors"),
        levels=imported.LEVELS,
    ),
    "gated": Architecture(lambda spec: Gated(spec, build_network)),
}


def build_network(spec: ModelSpec) -> Network:
    if spec.architecture not in ARCHITECTURES:
        raise InputError(f"There is no model {spec.architecture!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[spec.architecture].build(spec)
