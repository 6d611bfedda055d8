"""Numbers, grid values and test conditions as plain text."""

from collections.abc import Mapping
from typing import Any

from metaprox.reports.reading import Run


def number(value: float | None, digits: int = 4) -> str:
    """`value` to this many significant digits, or a dash for none."""
    if value is None:
        return "–"
    rounded = float(f"{value:.{digits}g}")
    if not rounded or 10 ** (digits - 1) <= abs(rounded) < 1e7:
        return f"{rounded:.0f}"
    return f"{rounded:#.{digits}g}"


def grid_value(value: Any) -> str:
    """A config's value as the command line would give it."""
    return f"({', '.join(map(str, value))})" if isinstance(value, list) else str(value)


def assignments(values: Mapping[str, Any]) -> str:
    """`key=value, ...`."""
    return ", ".join(f"{key}={grid_value(value)}" for key, value in values.items())


def describe_test(run: Run) -> str:
    """The episodes and the protocol that a finished run was tested on."""
    results = run.results
    ways = f"{results['ways']}-way " if "ways" in results else ""
    tasks = f" of {results['test_tasks']:,} tasks" if "test_tasks" in results else ""
    return (
        f"{results['dataset']}, {ways}{results['shots']}-shot, {results['queries']} queries, "
        f"{results['episodes']:,} test episodes{tasks}, {results['protocol']} protocol"
    )
