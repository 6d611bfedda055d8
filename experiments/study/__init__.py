"""From a comparison's runs to a section of the manual.

A study is a file with `get_comparison()`, which says what to train, and `page(rows)`, which shows
the results. It may have `measure(run)`, whose columns are kept in place of the run's own test.
"""
