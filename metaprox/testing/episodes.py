"""Altered copies of an episode. They are made on the host, where nothing needs compiling."""

from dataclasses import replace

import jax
import numpy as np

from metaprox.core.types import Batch, Episode, PyTree


def with_more_shots(episode: Episode) -> Episode:
    """The queries join the support set."""
    return replace(_padded(episode, episode.query), support=_join(episode.support, episode.query))


def with_padding(episode: Episode, *, filler: int = 2) -> Episode:
    """The shapes of `with_more_shots`, but all new rows are masked. `filler` sets their values."""

    def spoiled(part: np.ndarray) -> np.ndarray:
        return filler * part if part.dtype.kind == "f" else np.roll(part, filler, 0)

    query = episode.query
    rows = replace(
        query, inputs=jax.tree.map(spoiled, query.inputs), targets=_other_targets(query, filler)
    )
    return _padded(episode, rows)


def with_queries(episode: Episode, rows: np.ndarray) -> Episode:
    """Only the queries at the indices `rows`, in that order."""
    return replace(episode, query=_take(episode.query, rows))


def with_support_as_queries(episode: Episode) -> Episode:
    """The support rows are the queries, cut or repeated to their number."""
    rows = np.arange(len(episode.query.mask)) % len(episode.support.mask)
    return replace(episode, query=_take(episode.support, rows))


def relabelled(episode: Episode) -> Episode:
    """Each class gets the next one's label, tokens move on by a place, and numbers change sign."""
    support, query = (
        replace(batch, targets=_other_targets(batch, 1))
        for batch in (episode.support, episode.query)
    )
    return replace(episode, support=support, query=query)


def _other_targets(batch: Batch, step: int) -> PyTree:
    is_discrete = batch.categorical or batch.sequential
    return np.roll(batch.targets, step, axis=-1) if is_discrete else -step * batch.targets


def _padded(episode: Episode, rows: PyTree) -> Episode:
    padding = replace(rows, mask=np.zeros_like(rows.mask))
    return replace(
        episode, support=_join(episode.support, padding), query=_join(episode.query, padding)
    )


def _join(first: Batch, second: Batch) -> Batch:
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, second)


def _take(batch: Batch, rows: np.ndarray) -> Batch:
    return jax.tree.map(lambda x: x[rows], batch)
