"""`gated`: the mixture of a color expert and a depth expert (Spinello and Arras, 2012)."""

from typing import Literal

Rule = Literal["both-gates", "one-gate", "max", "and", "sum"]
LEARNED_RULES = ("both-gates", "one-gate")
DEFAULT_CANDIDATES = 100  # of each expert
MAX_GATED_CANDIDATES = 1000  # matching takes the square of this
