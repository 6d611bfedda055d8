"""Means and paired differences over episodes and seeds, with their intervals."""

import dataclasses
import math

import numpy as np

from metaprox.errors import InputError
from metaprox.evaluation import Estimate, estimate, estimate_over_classes, estimate_over_seeds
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


def paired_difference(
    scores: np.ndarray,
    reference: np.ndarray,
    *,
    groups: np.ndarray | None = None,
    same_seeds: bool = True,
) -> Estimate:
    """`scores` less `reference`, episode by episode, with one interval over seeds and episodes.

    Args:
        scores: `[seeds, episodes]`.
        reference: Likewise, on the same episodes.
        groups: Each episode's task, if the interval is to count tasks.
        same_seeds: The rows of the two are the same seeds, and are paired too. Otherwise each one's
            spread over seeds is added to the doubt over episodes.

    Raises:
        InputError: The shapes cannot be paired.
    """
    shapes = np.shape(scores), np.shape(reference)
    if shapes[0] != shapes[1] and (same_seeds or shapes[0][1:] != shapes[1][1:]):
        raise InputError(f"Cannot pair [seeds, episodes] of shapes {shapes[0]} and {shapes[1]}.")

    def less(own: np.ndarray, other: np.ndarray) -> Estimate:
        return estimate_over_seeds(np.subtract(own, other), groups=groups)

    if same_seeds:
        return less(scores, reference)
    own, other = (np.mean(each, axis=0, keepdims=True) for each in (scores, reference))
    # Both widths include the doubt over episodes, which must count once.
    shared, widths = less(own, other), (less(scores, other).ci95, less(own, reference).ci95)
    return Estimate(mean=shared.mean, ci95=math.sqrt(sum(w**2 for w in widths) - shared.ci95**2))


def leading_ci95(stored: Json) -> float:
    """A stored score's half-width over tasks if it has one, or else over episodes."""
    return stored.get("ci95_over_tasks") or stored["ci95"]


def verdict(difference: float, ci95: float, higher_is_better: bool) -> str:
    """`better` or `worse` if the interval of a difference does not hold 0, else `unclear`."""
    if not abs(difference) > ci95:
        return "unclear"
    return "better" if as_loss(difference, higher_is_better) < 0 else "worse"


def as_loss(value: float, higher_is_better: bool) -> float:
    """`value` with the sign that makes lower better."""
    return -value if higher_is_better else value
