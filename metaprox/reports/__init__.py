"""What run folders say: paired comparisons, and reports of a run or a sweep."""

from metaprox.reports.comparison import Difference, compare
from metaprox.reports.scores import Score
from metaprox.reports.writing import Report, report

__all__ = ["Difference", "Report", "Score", "compare", "report"]
