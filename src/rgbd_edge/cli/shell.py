"""What the commands share: help by subject, --version, messages, and errors without a traceback."""

import logging
import os
import re
import signal
import sys
from collections import defaultdict
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import rgbd_edge
from rgbd_edge.core.errors import RgbdError, printable

_logger = logging.getLogger(rgbd_edge.__name__)
_spellings: dict[str, str] = {}  # the running command's options, by the name of their parameter


class Command(TyperCommand):
    """Lists its options under the subject that each gives as `rich_help_panel`.

    Name a command's parameters as the library names its arguments, and messages will show the options.
    """

    def format_options(self, ctx: Any, formatter: Any) -> None:
        subjects: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for one in self.get_params(ctx):
            if row := one.get_help_record(ctx):
                general = "General" if isinstance(one, TyperOption) else "Arguments"
                subjects[getattr(one, "rich_help_panel", None) or general].append(row)
        for subject in sorted(subjects, key="General".__eq__):
            with formatter.section(subject):
                formatter.write_dl(subjects[subject])

    def invoke(self, ctx: Any) -> Any:
        for one in self.params:
            if one.name:
                _spellings[one.name] = one.opts[0] if isinstance(one, TyperOption) else one.name.upper()
        return super().invoke(ctx)


def new_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def for_terminal(message: str) -> str:
    """A library's message, with arguments spelled as options and nothing that steers the terminal."""
    spelled = re.sub(r"`(\w+)`", lambda found: _spellings.get(found[1], found[0]), message)
    return "\n".join(map(printable, spelled.split("\n")))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return for_terminal(super().format(record))


def say_each_message_once() -> None:
    """For commands that open one source or dataset many times over."""
    said: dict[str, logging.LogRecord] = {}
    for handler in _logger.handlers:
        handler.addFilter(lambda record: said.setdefault(record.getMessage(), record) is record)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rgbd-edge {rgbd_edge.__version__}")
        raise typer.Exit


_shared = new_app()


@_shared.command()
def _options_of_every_command(
    version: Annotated[
        bool,
        typer.Option(
            "--version", is_eager=True, expose_value=False, callback=_print_version, help="Show the version."
        ),
    ] = False,
) -> None: ...


def run_app(app: typer.Typer) -> None:
    """Run a command. The library reports through `logging`, under the name rgbd_edge."""
    _logger.handlers = [logging.StreamHandler()]
    _logger.handlers[0].setFormatter(_Formatter())
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
    # A service manager's stop and a closed terminal are a Ctrl-C, unless nohup said to go on.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    command = typer.main.get_command(app)
    command.params += typer.main.get_command(_shared).params
    try:
        command()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RgbdError, OSError) as error:
        print(f"error: {for_terminal(str(error))}", file=sys.stderr)
        sys.exit(1)
