"""All the rows of finitely many tasks, for methods that are fitted to them at once."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Groups:
    """Whole tasks, on the host, and how new ones like them will be met.

    Attributes:
        inputs: `[rows, features]`, sorted by task.
        targets: `[rows, d]`, floats or one-hot booleans.
        counts: `[tasks]`, the number of rows of each.
        shots: The labelled rows that a new task is expected to bring.
        ordered: Whether those are its first rows, and not any of them.
        names: The tasks' names, if they have any.
    """

    inputs: np.ndarray
    targets: np.ndarray
    counts: np.ndarray
    shots: int
    ordered: bool = False
    names: Sequence[str] = ()

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The tasks of all `parts`, in order."""
        return cls(
            inputs=np.concatenate([part.inputs for part in parts]),
            targets=np.concatenate([part.targets for part in parts]),
            counts=np.concatenate([part.counts for part in parts]),
            shots=parts[0].shots,
            ordered=parts[0].ordered,
            names=[name for part in parts for name in part.names],
        )

    def blocks(self, rng: np.random.Generator, tasks: np.ndarray, size: int) -> np.ndarray:
        """Up to `size` random rows of each of `tasks`: indices `[tasks, size]`, padded with −1."""
        rows = np.full((len(tasks), size), -1)
        starts = (self.counts.cumsum() - self.counts)[tasks]
        for block, start, count in zip(rows, starts, self.counts[tasks], strict=True):
            block[:count] = start + rng.choice(count, min(count, size), replace=False)
        return rows

    def episodes(self, rng: np.random.Generator, tasks: np.ndarray, queries: int) -> np.ndarray:
        """Like `blocks`, with `shots` support rows and then at least one query."""
        rows = np.full((len(tasks), self.shots + queries), -1)
        starts = (self.counts.cumsum() - self.counts)[tasks]
        for episode, start, count in zip(rows, starts, self.counts[tasks], strict=True):
            shots = min(self.shots, count - 1)
            first = shots if self.ordered else 0
            drawn = rng.choice(count - first, min(count, shots + queries) - first, replace=False)
            chosen = start + np.concatenate([np.arange(first), first + drawn])
            episode[:shots] = chosen[:shots]
            episode[self.shots :][: len(chosen) - shots] = chosen[shots:]
        return rows


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HeldOut:
    """Cross-validated predictions, with the fields of an `Evaluation`: `[episodes, n, ...]`."""

    outputs: np.ndarray
    spread: np.ndarray
    targets: np.ndarray
    mask: np.ndarray
    origin: np.ndarray
