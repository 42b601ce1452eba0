"""Options that several commands share."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated

from typer import Option

from rgbd_edge.capture.options import SourceOptions, option_types

SOURCE_PANEL = "Source"
SourceOption = Annotated[
    str,
    Option(
        "--source",
        metavar="SOURCE",
        help="A camera (realsense, kinect-azure, ...), a recording, a folder, or 'simulated'.",
        rich_help_panel=SOURCE_PANEL,
    ),
]
BackendOption = Annotated[
    str,
    Option(
        "--backend",
        metavar="NAME",
        help="auto; for .onnx, tensorrt, openvino, onnxruntime or onnxruntime-cuda; "
        "for .safetensors, torch or torch-cuda.",
        rich_help_panel="Model",
    ),
]
ThreadsOption = Annotated[
    int | None,
    Option(
        "--threads",
        min=1,
        metavar="N",
        help="Threads for the network. Default: the usable cores, up to 4.",
        rich_help_panel="Model",
    ),
]


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the `SourceOptions`, which arrive in its `**source_options`. Unset ones are None.

    An option is left out where the command has a parameter of its own by that name.
    """
    own = signature(command)
    parameters = {name: one for name, one in own.parameters.items() if one.kind != Parameter.VAR_KEYWORD}
    for name, hint in SourceOptions.__annotations__.items():
        for metavar, text, flag in getattr(hint, "__metadata__", ()):
            flag = flag or f"--{name.replace('_', '-')}"
            if name not in parameters:
                option = Option(flag, metavar=metavar, help=text, rich_help_panel=SOURCE_PANEL)
                annotation = Annotated[option_types(name)[-1] | None, option]  # type: ignore[valid-type]
                parameters[name] = Parameter(
                    name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation
                )
    command.__signature__ = own.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: one.annotation for name, one in parameters.items()}
    return command
