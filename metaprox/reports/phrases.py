"""Numbers, grid values and test conditions as plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from metaprox.reports.frame import Row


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


def method_title(test: Row, by: Sequence[str]) -> str:
    """Its method, what else it learned from, and its values of the keys in `by`."""
    title = str(test.method)
    if test.warm_start:
        title += f" from {test.warm_start['method']}"
    if test.mixed_with:
        title += f" with {' + '.join(test.mixed_with)}"
    values = {key: test.config[key] for key in by if key in test.config and key != "learner.name"}
    return f"{title} ({assignments(values)})" if values else title


def episode_title(test: Row) -> str:
    """Such as `5-way 1-shot`, and whatever else changes the question that a test asks."""
    # Only in transduction do more queries make a task easier.
    queries = f", {test.queries} queries" * (test.protocol == "transductive")
    return _shape(test) + queries + f", {test.protocol}" * (test.protocol != "support")


def describe_test(test: Row, *, shape: bool = True) -> str:
    """Its episodes and its protocol."""
    tasks = f" of {len(set(test.tasks)):,} tasks" if test.tasks else ""
    return (
        f"{test.dataset}, {f'{_shape(test)}, ' * shape}{test.queries} queries, "
        f"{test.episodes:,} test episodes{tasks}, {test.protocol} protocol"
    )


def _shape(test: Row) -> str:
    options = sorted(test.episode_options.items())
    named = (key if value is True else assignments({key: value}) for key, value in options)
    return ", ".join([f"{test.ways}-way " * bool(test.ways) + f"{test.shots}-shot", *named])
