"""Numbers, grid values and test conditions as plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from metaprox.reports.reading import Run


def number(value: float | None, digits: int = 4) -> str:
    """`value` to this many significant digits, or a dash for none."""
    if value is None or math.isnan(value):
        return "–"
    rounded = float(f"{value:.{digits}g}")
    if not rounded or 10 ** (digits - 1) <= abs(rounded) < 1e7:
        return f"{rounded:.0f}"
    return f"{rounded:#.{digits}g}"


def amount(metric: str, value: float | None, digits: int = 4) -> str:
    """A score, or with 2 `digits` its doubt. Accuracy is in percent, to one decimal."""
    if metric != "accuracy" or value is None or math.isnan(value):
        return number(value, digits)
    # One decimal would show a small doubt or difference as none.
    return f"{100 * value:.{2 if 0 < abs(value) < 5e-4 else 1}f}"


def interval(metric: str, mean: float, ci95: float, *, signed: bool = False) -> str:
    """Such as `69.0 ± 2.1`."""
    return f"{'+' * (signed and mean > 0)}{amount(metric, mean)} ± {amount(metric, ci95, 2)}"


def metric_title(metric: str) -> str:
    """With its unit."""
    return "accuracy (%)" if metric == "accuracy" else metric


def grid_value(value: Any) -> str:
    """A config's value as the command line would give it."""
    return f"({', '.join(map(str, value))})" if isinstance(value, list) else str(value)


def assignments(values: Mapping[str, Any]) -> str:
    """`key=value, ...`."""
    return ", ".join(f"{key}={grid_value(value)}" for key, value in values.items())


def method_title(run: Run, by: Sequence[str]) -> str:
    """A finished run's row: its method, what else it learned from, and its values of `by`."""
    title = str(run.results["method"])
    if start := run.results.get("warm_start"):
        title += f" from {start['method']}"
    if others := run.results.get("mixed_with"):
        title += f" with {' + '.join(others)}"
    values = {key: run.keys[key] for key in by if key in run.keys and key != "learner.name"}
    return f"{title} ({assignments(values)})" if values else title


def episode_title(run: Run) -> str:
    """Such as `5-way 1-shot`, and whatever else changes the question that a test asks."""
    protocol = run.results["protocol"]
    # Only in transduction do more queries make a task easier.
    queries = f", {run.results['queries']} queries" * (protocol == "transductive")
    return _shape(run) + queries + f", {protocol}" * (protocol != "support")


def describe_test(run: Run, *, shape: bool = True) -> str:
    """The episodes and the protocol that a finished run was tested on."""
    results = run.results
    tasks = f" of {results['test_tasks']:,} tasks" if "test_tasks" in results else ""
    return (
        f"{results['dataset']}, {f'{_shape(run)}, ' * shape}{results['queries']} queries, "
        f"{results['episodes']:,} test episodes{tasks}, {results['protocol']} protocol"
    )


def _shape(run: Run) -> str:
    ways = f"{run.results['ways']}-way " if "ways" in run.results else ""
    options = (
        key if v is True else assignments({key: v}) for key, v in sorted(run.options.items())
    )
    return ", ".join([f"{ways}{run.results['shots']}-shot", *options])
