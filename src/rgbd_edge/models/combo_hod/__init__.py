"""`combo-hod` (Spinello and Arras, 2011), and their cross-cue domain adaptation (2012)."""

from typing import Literal

Adaptation = Literal["mixed", "pooled"]
