"""The live view: a page in the browser, with /health and /metrics beside it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rgbd_edge.core.files import StrPath
from rgbd_edge.runtime.result import Controls, Result, Stats
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.routes import Site
from rgbd_edge.runtime.view.scene import Scene
from rgbd_edge.runtime.view.server import Access, listen, serving

logger = logging.getLogger(__name__)


@contextmanager
def viewer(
    address: str, controls: Controls, stats: Callable[[], Stats], clips: StrPath, token: str | None = None
) -> Iterator[Callable[[Result], None]]:
    """Serve the page, and yield a sink that only keeps references, so frames must not be changed later.

    Args:
        address: "HOST:PORT". Port 0 takes a free one. The URL is logged.
        clips: Each saved clip is a new folder in this one.
        token: Off loopback, one is made if none is given.
    """
    host, listener = listen(address)
    with listener, closing(Clips(Path(clips))) as recent:
        access, scene = Access(host, listener.getsockname()[:2], token), Scene()

        def show(result: Result) -> None:
            scene.show(result)
            recent.add(result.frame)

        with serving(Site(access, scene, recent, controls, stats), listener):
            logger.info("Live view: %s", access.url)
            yield show
