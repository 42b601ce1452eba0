"""The architectures, one sub-package each behind `registry`, and their checkpoints. Needs torch."""

import re


def plain_name(label: str) -> str:
    """Without what differs between spellings of one class."""
    return "".join(re.split(r"[\s_-]", label.casefold()))
