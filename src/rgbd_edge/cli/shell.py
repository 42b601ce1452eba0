"""What the commands share: messages on standard error, and errors without a traceback."""

import logging
import os
import sys

import typer

from rgbd_edge.core.errors import RgbdError


def new_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def say_each_message_once() -> None:
    """For commands that open one source or dataset many times over."""
    said: dict[str, logging.LogRecord] = {}
    for handler in logging.getLogger("rgbd_edge").handlers:
        handler.addFilter(lambda record: said.setdefault(record.getMessage(), record) is record)


def run_app(app: typer.Typer) -> None:
    """Run a command. The library reports through `logging`, under the name rgbd_edge."""
    logger = logging.getLogger("rgbd_edge")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RgbdError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
