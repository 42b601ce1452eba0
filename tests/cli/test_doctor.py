import inspect
import os
import re

from fake_board import write_files

from rgbd_edge.cli.run import run
from rgbd_edge.runtime.backends import AUTO, BACKENDS


def test_every_back_end_is_tried(command):
    done = command("rgbd-run", "--doctor")
    backends = done.stdout.partition("Back ends\n")[2].partition("Cameras\n")[0]
    assert re.findall(r"^[ !] (\S+)", backends, re.MULTILINE) == list(BACKENDS)
    assert re.search(r"onnxruntime +usable", backends)
    assert "fails:" not in backends
    assert done.returncode == ("Fix:" in done.stdout)


def test_the_doctor_works_when_every_library_is_broken(command, tmp_path):
    broken = {
        "numpy.py": "raise ImportError('no BLAS')",
        "cv2.py": "raise ImportError('numpy.core.multiarray failed to import')",
        "onnxruntime.py": "import os; os.kill(os.getpid(), 9)",
        "torch.py": "raise OSError('no libcudnn')",
    }
    done = command(
        "rgbd-run", "--doctor", env={**os.environ, "PYTHONPATH": str(write_files(tmp_path, broken))}
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stdout + done.stderr
    for cause in ("no BLAS", "built for another NumPy", "crashed", "no libcudnn", "cannot be tried"):
        assert cause in done.stdout


def test_the_commands_defaults_are_the_librarys():
    """The command cannot import them, since their modules load NumPy."""
    options = inspect.signature(run).parameters
    defaults = [options[name].default for name in ("backend", "threshold")]
    assert defaults == [AUTO, None]
