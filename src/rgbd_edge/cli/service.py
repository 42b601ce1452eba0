"""Running a pipeline as a process that stops when it is told to."""

import logging
import os
import signal

from rgbd_edge.cli.status import status_line, summary_text
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.runtime.pipeline import Pipeline

_log = logging.getLogger(__name__)

_LAST_RESORT_S = 1.9  # for when even standard error is blocked


def serve(pipeline: Pipeline) -> None:
    """Run until the source ends, Ctrl-C or SIGTERM, and log the summary."""
    told = False

    def stop(*_: object) -> None:
        nonlocal told
        if not told:
            signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
            signal.setitimer(signal.ITIMER_REAL, _LAST_RESORT_S)
        told = True
        pipeline.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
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
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if told else handler)
