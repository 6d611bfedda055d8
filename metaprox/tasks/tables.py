"""Tasks of unequal size from the rows of a table."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from metaprox.core.inputs import Inputs, row_count, taken
from metaprox.core.losses import check_targets
from metaprox.core.types import Batch, Episode
from metaprox.errors import InputError, list_some
from metaprox.tasks.classes import to_inputs
from metaprox.tasks.sampling import distinct


def table_tasks(
    inputs: Inputs,
    targets: np.ndarray,
    counts: np.ndarray,
    *,
    shots: int,
    queries: int,
    ordered: bool = False,
    names: Sequence[str] | None = None,
    short: bool = False,
    weights: ArrayLike | None = None,
) -> "TableTasks":
    """Episodes of `shots` support rows of one task, and up to `queries` of its other rows.

    Args:
        inputs: `[rows, ...]` or a pytree of such, sorted by task. Unsigned 8-bit pixels are scaled
            to [0, 1].
        targets: `[rows, d]`, as in `Batch`.
        counts: `[tasks]`, the number of rows of each.
        shots: Support rows.
        queries: Query rows; a task with fewer is padded.
        ordered: The support set is a task's first rows, and the queries come from the later ones.
        names: The tasks' names, for error messages.
        short: Take tasks with no row beyond their shots too. All but one of their rows are the
            support set, and those with a single row are left out if there are others.
        weights: `[tasks]`, each one's `Episode.weight`, such as its `counts`.
    """
    counts = np.asarray(counts)
    check_targets(targets if isinstance(targets, jax.core.Tracer) else np.asarray(targets))
    if not counts.sum() == row_count(inputs) == len(targets):
        raise InputError(
            f"The counts add up to {counts.sum()}, but there are {row_count(inputs)} inputs and "
            f"{len(targets)} targets."
        )
    if not short and (small := np.flatnonzero(counts <= shots)).size:
        listed = [f"{names[i] if names else i} ({counts[i]})" for i in small.tolist()]
        raise InputError(
            f"{shots} shots and a query need {shots + 1} rows of each task, "
            f"but these have fewer: {list_some(listed)}."
        )
    if weights is not None and not (np.shape(weights) == counts.shape and np.min(weights) > 0):
        raise InputError(f"The weights must be {len(counts)} positive numbers, one for each task.")
    starts, kept = np.cumsum(counts) - counts, counts >= min(2, counts.max())
    return TableTasks(
        inputs=jax.device_put(inputs),
        targets=jax.device_put(targets),
        starts=jax.device_put(starts[kept].astype(np.int32)),
        counts=jax.device_put(counts[kept].astype(np.int32)),
        weights=None if weights is None else jax.device_put(np.asarray(weights, "f")[kept]),
        shots=shots,
        queries=queries,
        ordered=ordered,
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TableTasks:
    """The task source that `table_tasks` returns."""

    inputs: Inputs
    targets: jax.Array
    starts: jax.Array
    counts: jax.Array
    weights: jax.Array | None
    shots: int = dataclasses.field(metadata={"static": True})
    queries: int = dataclasses.field(metadata={"static": True})
    ordered: bool = dataclasses.field(metadata={"static": True})

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode. Its `origin` is the index of the task."""
        task_key, row_key = jax.random.split(key)
        task = jax.random.randint(task_key, (), 0, len(self.counts))
        count, size = self.counts[task], self.shots + self.queries
        shots, places = jnp.minimum(self.shots, count - min(self.queries, 1)), jnp.arange(size)
        if self.ordered:
            later = shots + distinct(row_key, count - shots, self.queries)
            chosen = jnp.concatenate([jnp.minimum(places[: self.shots], count - 1), later])
        else:
            # Past a short task's rows, the draws repeat. Its queries start where its support ends.
            drawn = jnp.where(places < self.shots, places, places - self.shots + shots)
            chosen = distinct(row_key, count, size)[drawn]
        rows = self.starts[task] + chosen
        mask = jnp.where(places < self.shots, places < shots, places - self.shots < count - shots)
        inputs, targets = taken((self.inputs, self.targets), rows)
        batch = Batch(inputs=to_inputs(inputs), targets=targets, mask=mask)
        return Episode(
            support=jax.tree.map(lambda x: x[: self.shots], batch),
            query=jax.tree.map(lambda x: x[self.shots :], batch),
            origin=task[None],
            weight=taken(self.weights, task),
        )
