"""Statistics for supervisors and for Prometheus."""

from rgbd_edge.runtime.result import Stats

MAX_SILENCE_S = 2.0
_METRICS = (  # name, field of Stats, help
    ("frames_total", "frames", "Frames that went through the detector."),
    ("dropped_frames_total", "dropped", "Frames of a live source that were passed over."),
    ("unpaired_frames_total", "unpaired", "Images skipped for want of a partner."),
    ("output_drops_total", "output_drops", "Results that a slow output did not get."),
    ("reopens_total", "reopens", "Times that the source was opened again."),
    ("frames_per_second", "fps", "Recent rate of results."),
    ("silent_seconds", "silent_s", "Time since the last result."),
)
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def health(stats: Stats) -> str:
    if not stats.frames:
        return "starting"
    return "silent" if stats.silent_s > MAX_SILENCE_S else "ok"


def metrics(stats: Stats, sensors: tuple[str, ...]) -> str:
    """Prometheus's text format."""
    families = [(name, text, {"": getattr(stats, field)}) for name, field, text in _METRICS]
    stages = {
        f'{{stage="{name.translate(_LABEL_ESCAPES)}"}}': ms / 1e3 for name, ms in stats.stages_ms.items()
    }
    used = {f'{{sensor="{name}"}}': name in sensors for name in ("color", "depth")}
    families += [
        ("stage_seconds", "Recent time for one frame in each stage.", stages),
        ("sensor_used", "Whether the last result came from this sensor.", used),
        ("healthy", "Whether /health answers 200.", {"": health(stats) == "ok"}),
    ]
    lines = []
    for name, text, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP rgbd_{name} {text}", f"# TYPE rgbd_{name} {kind}"]
        lines += [f"rgbd_{name}{labels} {float(value)}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
