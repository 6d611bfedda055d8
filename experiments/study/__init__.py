"""From a comparison's runs to a section of the manual.

A study is a file with `get_comparison()`, which says what to train, and `page(rows)`, which shows
the results. It may have `measure(run)`, for what it needs of a run besides its test.
"""
