"""What a search proved, and the work that it did."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Search:
    """How far a value search got.

    Attributes
    ----------
    certified
        True if no rule of the class has a better estimated value.
    gap
        How much better one could be, on the outcome's scale; infinite where no bound is known.
    boxes, line_searches, evaluations
        The work done by branch and bound, by moves along lines, and on a Python function.
    """

    certified: bool
    gap: float
    boxes: int = 0
    line_searches: int = 0
    evaluations: int = 0
