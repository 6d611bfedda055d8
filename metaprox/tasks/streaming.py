"""Rows that stay on the host."""

import dataclasses

import jax
import numpy as np


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class HostRows:
    """An array, usually a memory map, of which the device gets only the rows that it asks for."""

    rows: np.ndarray

    def __getitem__(self, indices: jax.Array) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(self.rows.dtype)
        shape = jax.ShapeDtypeStruct(indices.shape + self.rows.shape[1:], dtype)
        return jax.pure_callback(self._read, shape, indices, vmap_method="broadcast_all")

    def _read(self, indices: jax.Array) -> np.ndarray:
        return np.asarray(self.rows[np.asarray(indices)])
