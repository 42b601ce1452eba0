"""The live view: a page in the browser, with /health and /metrics beside it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rgbd_edge.runtime.result import Controls, Result, Stats
from rgbd_edge.runtime.view.access import Access
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.listener import Listener
from rgbd_edge.runtime.view.routes import Handler, Site
from rgbd_edge.runtime.view.scene import Scene

logger = logging.getLogger(__name__)


@contextmanager
def viewer(
    address: str, controls: Controls, stats: Callable[[], Stats], clips: Path, token: str | None = None
) -> Iterator[Callable[[Result], None]]:
    """Serve the page, and yield a sink that only keeps references, so frames must not be changed later.

    Args:
        address: "HOST:PORT". Port 0 takes a free one. The URL is logged.
        clips: Each saved clip is a new folder in this one.
        token: Off loopback, one is made if none is given.
    """
    with closing(Clips(clips)) as recent, Listener(address) as listener:
        access, scene = Access(listener.host, listener.socket.getsockname()[:2], token), Scene()
        site = Site(access, scene, recent, controls, stats)
        listener.RequestHandlerClass = lambda *connection: Handler(site, *connection)
        thread = threading.Thread(target=listener.serve_forever, args=(0.1,), name="view", daemon=True)
        thread.start()

        def show(result: Result) -> None:
            scene.show(result)
            recent.add(result.frame)

        try:
            logger.info("Live view: %s", access.url)
            yield show
        finally:
            listener.shutdown()
            thread.join()
