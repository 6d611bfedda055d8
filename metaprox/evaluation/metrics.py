"""A score of one's own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from metaprox.core.inputs import taken
from metaprox.core.losses import row_loss
from metaprox.core.types import Batch
from metaprox.errors import InputError


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score for each query. An episode's is the mean over its real rows.

    Attributes:
        function: `(outputs, batch) -> [n]`, in JAX or NumPy, for one episode's queries. The outputs
            are log-probabilities `[n, classes]` or `[n, T, vocabulary]`, or values `[n, d]`.
        higher_is_better: Its direction, for whatever chooses by it.
        name: What results call it; by default the function's.
    """

    function: Callable[[jax.Array, Batch], Any]
    _: dataclasses.KW_ONLY
    higher_is_better: bool = False
    name: str = ""

    def __post_init__(self) -> None:
        name = self.name or getattr(self.function, "__name__", "metric").strip("<>")
        object.__setattr__(self, "name", name)

    def of_block(self, outputs: np.ndarray, queries: Batch) -> np.ndarray:
        """`[episodes, ..., n]`, from the `outputs` of each episode, perhaps after each step."""
        queries, leading = jax.device_get(queries), outputs.shape[: -2 - queries.sequential]
        if queries.sequential and (most := queries.targets.max()) >= outputs.shape[-1]:
            raise InputError(
                f"The targets have the token {most}, but the model gives logits for only "
                f"{outputs.shape[-1]}. Give its head an output for every id."
            )
        rows = np.empty((*leading, queries.mask.shape[-1]))
        for place in np.ndindex(leading):
            own, batch = jax.device_put((outputs[place], taken(queries, place[0])))
            if np.shape(values := self.function(own, batch)) != batch.mask.shape:
                raise InputError(
                    f"The metric {self.name} must give one number for each of the "
                    f"{len(batch.mask)} rows, not {list(np.shape(values))}."
                )
            rows[place] = np.asarray(values)
        return rows


TOKEN_LOSS = Metric(jax.jit(lambda outputs, batch: row_loss(outputs, batch.targets)), name="nll")
"""The score of sequences: the negative log-likelihood of a token, in nats."""
