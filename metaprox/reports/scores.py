"""A mean over test episodes, with each of its sources of doubt kept apart."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

import numpy as np

from metaprox.evaluation.estimates import Estimate, estimate, estimate_over_classes
from metaprox.store.folder import Json


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score(Estimate):
    """A `mean` over episodes, and the half-widths of its 95% intervals.

    `ci95` counts episodes as independent: it holds for these test classes or tasks.
    `ci95_over_tasks`, for a table with two or more test tasks, holds for new tasks.
    `ci95_over_classes`, where there are more test classes than ways, holds for new classes.
    """

    ci95_over_tasks: float | None = None
    ci95_over_classes: float | None = None

    @property
    def intervals(self) -> dict[str, float]:
        """The half-widths that it has, by what they are over: tasks, episodes or classes."""
        every = {
            "tasks": self.ci95_over_tasks,
            "episodes": self.ci95,
            "classes": self.ci95_over_classes,
        }
        return {units: width for units, width in every.items() if width is not None}

    def to_json(self) -> Json:
        """The fields that it has."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, stored: Json) -> "Score":
        """From results, or a baseline or the validation in them."""
        return cls(**{f.name: stored[f.name] for f in dataclasses.fields(cls) if f.name in stored})


def score_of(values: np.ndarray, units: Json) -> Score:
    """From one value for each episode. `units` may have each episode's `tasks` or `classes`."""
    wider = {}
    if tasks := units.get("tasks"):
        wider["ci95_over_tasks"] = estimate(values, groups=np.array(tasks)).ci95
    if classes := units.get("classes"):
        wider["ci95_over_classes"] = estimate_over_classes(values, np.array(classes)).ci95
    known = {name: width for name, width in wider.items() if math.isfinite(width)}
    return Score(**vars(estimate(values)), **known)


def leading_ci95(stored: Json) -> float:
    """A stored score's half-width over tasks if it has one, or else over episodes."""
    return stored.get("ci95_over_tasks") or stored["ci95"]


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation over seeds, which one seed cannot give."""
    return statistics.stdev(values) if len(values) > 1 else None


def as_loss(metric: str, value: float) -> float:
    """`value` with the sign that makes lower better."""
    return -value if metric in ("accuracy", "return") else value
