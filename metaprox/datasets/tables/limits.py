"""The largest table that is read. docs/own-tables.md states these figures."""

from metaprox.errors import InputError

LIMITS = {
    "bytes": 2**31,
    "rows": 20_000_000,
    "columns": 20_000,
    "cells": 200_000_000,
    "categories": 2_000,
    "encoded values": 500_000_000,
}


def check_limit(subject: str, count: int, unit: str, advice: str) -> None:
    """Refuses `subject` if its `count` of `unit` is past the limit."""
    if count > LIMITS[unit]:
        raise InputError(f"{subject} has {count:,} {unit}; the limit is {LIMITS[unit]:,}. {advice}")


def check_shape(source: str, rows: int, columns: int) -> None:
    """Refuses a table with too many rows, columns or cells."""
    check_limit(source, columns, "columns", "Keep only the columns that you need.")
    check_limit(source, rows, "rows", "Keep a sample of the tasks.")
    check_limit(source, rows * columns, "cells", "Keep fewer columns, or a sample of the tasks.")
