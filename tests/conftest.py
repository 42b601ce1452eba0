import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import rgbd_edge  # noqa: F401  (switches telemetry off before a test imports ONNX Runtime)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Cached files stay out of the home folder, and no test hangs on which CPU back end wins a trial."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RGBD_EDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RGBD_CPU_BACKEND", "onnxruntime")
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings beside the checkout. Tests that ask for it skip where it is absent."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the checkout")
    return folder


@pytest.fixture(scope="session")
def command():
    """Run an installed command, as in command("rgbd-run", "--frames", 5)."""

    def run(name, *arguments, **options):
        line = [Path(sys.executable).with_name(name), *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)

    return run
