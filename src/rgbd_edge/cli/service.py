"""Running a pipeline as a process that shows its status, and stops when it is told to."""

import faulthandler
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rgbd_edge.core.errors import RgbdError, printable
from rgbd_edge.runtime.pipeline import Pipeline
from rgbd_edge.runtime.result import MAX_SILENCE_S, Stats

_log = logging.getLogger(__name__)

_LAST_RESORT_S = 1.9  # for when even standard error is blocked


def serve(pipeline: Pipeline) -> None:
    """Run until the source ends, Ctrl-C or SIGTERM, and log the summary."""
    told = False

    def stop(*_: object) -> None:
        nonlocal told
        if not told:
            faulthandler.dump_traceback_later(
                _LAST_RESORT_S, exit=True, file=os.open(os.devnull, os.O_WRONLY)
            )
        told = True
        pipeline.stop()

    interrupts = {one for one in signal.Signals if signal.getsignal(one) is signal.default_int_handler}
    before = {number: signal.signal(number, stop) for number in {signal.SIGINT, signal.SIGTERM, *interrupts}}
    try:
        with status_line(pipeline.stats):
            try:
                pipeline.run()
            finally:
                if (stats := pipeline.stats(whole_run=True)).frames:
                    _log.info("%s", summary_text(stats))
    except (RgbdError, OSError) as error:
        if not pipeline.lingering:
            raise
        _log.error("error: %s", error)
        os._exit(1)
    else:
        # Closing the detector, or Python's own exit, would wait for the call that hangs or crash under it.
        if pipeline.lingering:
            os._exit(0)
    finally:
        if told:
            faulthandler.cancel_dump_traceback_later()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if told else handler)


def status_text(stats: Stats) -> str:
    parts = [f"{stats.frames} frames", f"{stats.fps:.1f} FPS", f"{stats.dropped} dropped"]
    parts += [f"{name} {state}" for name, state in stats.zones.items()]
    parts += [f"{name} is silent" for name, one in stats.sources.items() if one.silent_s > MAX_SILENCE_S]
    if stats.output_drops:
        parts.append(f"{stats.output_drops} missed by outputs")
    if stats.silent_s > MAX_SILENCE_S:
        parts.append(f"no frame for {stats.silent_s:.0f} s")
    elif stats.stages_ms:
        parts.append(_stages(stats))
    return printable(" | ".join(parts))


def summary_text(stats: Stats) -> str:
    lines = [f"Frames: {stats.frames}. Unpaired images skipped: {stats.unpaired}."]
    if stats.fps:
        lines.append(f"{stats.fps:.1f} FPS. Mean times: {_stages(stats)}.")
    if stats.dropped or stats.output_drops:
        lines.append(f"Dropped before detection: {stats.dropped}. Missed by outputs: {stats.output_drops}.")
    if stats.lost:
        lines.append(f"Images lost on the way: {stats.lost}.")
    if stats.reopens or stats.gaps_s:
        lines.append(f"Camera down for {stats.gaps_s:.1f} s. Times reopened: {stats.reopens}.")
    lines += [f"{name}: {one.frames} frames, {one.dropped} dropped." for name, one in stats.sources.items()]
    return "\n".join(lines)


def _stages(stats: Stats) -> str:
    slowest_first = sorted(stats.stages_ms.items(), key=lambda item: -item[1])
    return ", ".join(f"{stage} {mean_ms:.1f}" for stage, mean_ms in slowest_first) + " ms"


@contextmanager
def status_line(stats: Callable[[], Stats]) -> Iterator[None]:
    """On a terminal, keep one line below all other text. A log gets none."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    terminal = sys.stderr
    handlers = [one for one in logging.getLogger("rgbd_edge").handlers if type(one) is logging.StreamHandler]
    console = Console(file=terminal, soft_wrap=True, markup=False, highlight=False, emoji=False)
    with Live(
        console=console,
        get_renderable=lambda: Text(status_text(stats())[: console.width - 1]),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        try:
            for handler in handlers:
                handler.setStream(sys.stderr)  # now Rich's, which prints above the line
            yield
        finally:
            for handler in handlers:
                handler.setStream(terminal)
