"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

SourceOption = Annotated[
    str, Option("--source", metavar="SOURCE", help="A folder with color/ and depth/, or 'simulated'.")
]
BackendOption = Annotated[
    str,
    Option(
        "--backend",
        metavar="NAME",
        help="auto; for .onnx, tensorrt, onnxruntime or onnxruntime-cuda; "
        "for .safetensors, torch or torch-cuda.",
    ),
]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", min=1, help="Threads for the network. Default: the usable cores, up to 4."),
]
CalibrationOption = Annotated[
    Path | None, Option("--calibration", metavar="FILE", help="The camera's intrinsics, as in camera.json.")
]
DepthUnitsOption = Annotated[
    float | None,
    Option("--depth-units-per-meter", metavar="N", help="The stored value of one meter: 1000 for mm."),
]
MaxSkewOption = Annotated[
    float | None,
    Option("--max-skew-ms", metavar="N", help="The most time between color and depth that still pair up."),
]
