"""Every TensorRT name in the product or its stand-ins exists in NVIDIA's own bindings.

Names on the module come from the product's source. Names on objects come from the stand-ins' classes,
which the product's other tests run against. The bindings import once empty libraries stand behind them.
"""

import ast
import json
import operator
import os
import platform
import re
import shutil
import subprocess
import sys
from enum import Enum
from pathlib import Path

import fake_tensorrt
import fake_tensorrt_builder
import pytest

import rgbd_edge

BINDINGS = ["tensorrt-cu12-bindings==10.3.0", "tensorrt-cu13-bindings==11.4.0.106"]
WEAK_TYPING = [
    *(f"BuilderFlag.{name}" for name in ("FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS")),
    *("ILayer.precision", "ILayer.set_output_type"),
]
RTX_ONLY = [
    *(
        "ICudaEngine.create_runtime_config",
        "IRuntimeCache",
        "IRuntimeCache.deserialize",
        "IRuntimeCache.serialize",
    ),
    *("IRuntimeConfig", "IRuntimeConfig.create_runtime_cache", "IRuntimeConfig.set_runtime_cache"),
]
FIND_MISSING = """
import json, operator, sys
import tensorrt_bindings
for name in json.load(sys.stdin):
    try:
        operator.attrgetter(name)(tensorrt_bindings)
    except AttributeError:
        print(name)
"""


def names_in_source():
    for path in Path(rgbd_edge.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and (
                found := re.fullmatch(r"(?:self\._?)?trt\.([\w.]+)", ast.unparse(node))
            ):
                yield found[1]


def names_in(owner, module, prefix=""):
    members = owner.__members__ if isinstance(owner, type(Enum)) else vars(owner)
    for name, member in members.items():
        own_class = isinstance(member, type) and member.__module__ == module.__name__
        if not name.startswith("_") and (prefix or own_class):
            yield prefix + name
            if own_class:
                yield from names_in(member, module, f"{prefix}{name}.")


def output_of(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def importable(requirement):
    """A folder with the bindings and their empty libraries, kept in the environment for later runs."""
    folder = Path(sys.prefix) / "tensorrt-bindings" / requirement.replace("==", "-")
    if not (folder / "ready").exists():
        output_of(
            sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", folder, requirement
        )
        (extension,) = folder.glob("tensorrt_bindings/*.so")
        symbols = re.findall(r" U ((?:create|get|init)\w+)$", output_of("nm", "-Du", extension), re.MULTILINE)
        source = "".join(f"int {symbol}(void) {{ return 0; }}\n" for symbol in symbols)
        for library in re.findall(r"\[(libnv.+)\]", output_of("readelf", "-d", extension)):
            output_of("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / library, input=source)
        (folder / "ready").touch()
    return folder


@pytest.mark.install
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("cc"),
    reason="needs x86-64 Linux and a C compiler",
)
@pytest.mark.parametrize("requirement", BINDINGS)
def test_every_name_exists_in_the_real_bindings(requirement):
    if "==10.3" in requirement and sys.version_info >= (3, 13):
        pytest.skip("TensorRT 10.3 has no wheel for this Python")
    names = set(names_in_source())
    assert "BuilderFlag.TF32" in names
    for module in fake_tensorrt, fake_tensorrt_builder:
        names.update(names_in(module, module))
    assert {"IExecutionContext.execute_async_v3", "IBuilderConfig.progress_monitor"} <= names
    folder, control = str(importable(requirement)), "Builder.no_such_name"
    environment = os.environ | {"PYTHONPATH": folder, "LD_LIBRARY_PATH": folder}
    missing = output_of(
        sys.executable, "-c", FIND_MISSING, input=json.dumps([*names, control]), env=environment
    )
    absent = {control, *RTX_ONLY, *(() if "==10." in requirement else WEAK_TYPING)}
    assert control in missing.split() and set(missing.split()) <= absent


def test_the_names_for_tensorrt_rtx_exist_in_its_bindings():
    assert all(operator.attrgetter(*RTX_ONLY)(pytest.importorskip("tensorrt_rtx")))
