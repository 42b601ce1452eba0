"""A command's options, read from a TOML file."""

from difflib import get_close_matches
from pathlib import Path

from typer import BadParameter, Context

from rgbd_edge.core.errors import InputError

MAX_CONFIG_BYTES = 2**20
_NOT_SETTINGS = ("config", "doctor", "list_cameras", "version")


def use_config(context: Context, path: Path | None) -> None:
    """Make the file's values the command's defaults, so that the command line wins."""
    if path is None:
        return
    import msgspec

    from rgbd_edge.core.files import read_text

    path = path.expanduser()
    try:
        settings = msgspec.toml.decode(read_text(path, MAX_CONFIG_BYTES))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f'{path} is not TOML: {error}. Write lines such as source = "realsense".') from error
    if not settings:  # a robot would otherwise act on simulated scenes
        raise InputError(f'{path} sets nothing. Write lines such as source = "realsense".')
    known = {one.opts[0].lstrip("-").replace("-", "_"): one for one in context.command.params}
    known = {name: one for name, one in known.items() if name not in _NOT_SETTINGS}
    defaults: dict[str, str] = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise InputError(f"{path} has a section {key!r}. Give the options at the top, with no sections.")
        if name not in known:
            near = get_close_matches(name[:100], known, 1) or known
            raise InputError(f"{path}: {key!r} is not an option. Try {', '.join(near).replace('_', '-')}.")
        if name in defaults:
            raise InputError(f"{path} sets {key} twice. Keep one.")
        switch = getattr(known[name], "is_flag", False)
        if not isinstance(value, str | int | float) or (isinstance(value, bool) and not switch):
            wanted = "true or false" if switch else "a number, or quoted text as on the command line"
            raise InputError(f"{path}: {key} must be {wanted}.")
        defaults[name] = str(value)  # read as typed: 1.5 frames must not become 1
        try:
            known[name].process_value(context, defaults[name])
        except BadParameter as error:
            raise InputError(f"{path}: {key}: {error.message}") from error
    context.default_map = {str(known[name].name): value for name, value in defaults.items()}
