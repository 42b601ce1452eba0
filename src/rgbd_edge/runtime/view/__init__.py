"""The live view: a page in the browser, with /health, /metrics and /stream beside it."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.playback import Playback
from rgbd_edge.runtime.result import Controls, Stats
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.routes import Site
from rgbd_edge.runtime.view.server import Access, listen, serving
from rgbd_edge.runtime.zones import Zone

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "RGBD_VIEW_TOKEN"


@contextmanager
def viewer(
    address: str,
    controls: Controls,
    stats: Callable[[], Stats],
    clips: Clips,
    token: str | None = None,
    playback: Playback | None = None,
    zones: Sequence[Zone] = (),
) -> Iterator[Sink]:
    """Serve the page, and yield a sink that only keeps references, so frames must not be changed later.

    Args:
        address: "HOST:PORT". Port 0 takes a free one. The URL is logged.
        token: The default is that of `TOKEN_VARIABLE`. Off loopback, one is made if there is none.
    """
    host, listener = listen(address)
    with listener:
        token = os.environ.get(TOKEN_VARIABLE) if token is None else token
        site = Site(
            Access(host, listener.getsockname()[:2], token),
            clips,
            controls,
            stats,
            playback or Playback(),
            zones,
        )
        with serving(site, listener), closing(site):
            logger.info("Live view: %s", site.access.url)
            yield site.show
            site.hold()
