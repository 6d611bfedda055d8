"""What run folders say: paired comparisons, and reports of a run or a sweep."""

from metaprox.reports.comparison import Difference, compare
from metaprox.reports.writing import report

__all__ = ["Difference", "compare", "report"]
