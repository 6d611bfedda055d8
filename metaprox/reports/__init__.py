"""What run folders say: one table of results, and the comparisons and reports that view it.

`frame` reads the folders into that table, and `choosing` picks its winners on validation.
`comparison`, `sweep_tables` and `method_tables` put those into words, which `formats` sets.
Names load on first use, so that a run can use `plots` and `scores` without importing pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
