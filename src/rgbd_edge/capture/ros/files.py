"""Telling a bag by its path, without loading its reader."""

from pathlib import Path


def is_bag(source: str) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any([*path.glob("*.db3*"), *path.glob("*.mcap*")])
    return path.suffix in (".bag", ".db3", ".mcap") and path.is_file()
