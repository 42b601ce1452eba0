import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import rgbd_edge  # noqa: F401  (switches telemetry off before a test imports ONNX Runtime)

# What `make test-oldest` leaves out, since these files import the library as they load.
NEEDS = {
    "torch": [
        "train",
        "test_tutorial.py",
        "models",
        *(
            f"export/test_{one}.py"
            for one in ("exporter", "hugging_face", "splice", "tensorrt_graphs", "lightnet", "module")
        ),
    ],
    "playwright": ["runtime/view/test_page.py"],
}
collect_ignore = [path for library, paths in NEEDS.items() if not find_spec(library) for path in paths]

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


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, with its own network traffic switched off."""
    driver = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    off = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with driver.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in off)]
        yield playwright.chromium.launch(executable_path=path, args=flags)
