"""An adapted task as a `jax.export` file, which runs wherever JAX does."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.store.folder import FORMAT_VERSION, FilePath, Folder, Json

_CHUNK_ROWS = 32


def export_task(
    task: AdaptedTask,
    calibration: Temperature | Intervals,
    about: Json,
    path: FilePath,
    *,
    level: float,
) -> None:
    """Writes the function at `path`, and `about` with its signature beside it, as JSON.

    `about` may give the `target_mean`, `target_scale` and `target_range` of the targets' units.
    """
    path = Path(path).expanduser()
    if path.suffix != ".jax":
        raise InputError(f"An export's name must end in .jax, which {path.name} does not.")

    def decoded(outputs: jax.Array, spread: jax.Array) -> dict[str, jax.Array]:
        if isinstance(calibration, Temperature):
            return {"probabilities": jax.nn.softmax(outputs / calibration.temperature)}
        scale = np.array(about.get("target_scale", 1))
        mean = outputs * scale + np.array(about.get("target_mean", 0))
        reach = calibration.half_width(spread * scale**2, level=level)
        ends = np.array(about.get("target_range", [[None, None]]), float).T
        low, high = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
        parts = {"mean": mean, "lower": mean - reach, "upper": mean + reach}
        return {name: values.clip(low, high) for name, values in parts.items()}

    def predict(inputs: jax.Array) -> dict[str, jax.Array]:
        # Networks are written for static shapes, so they get chunks, and only their number varies.
        rows = inputs.shape[0]
        places = jnp.arange((rows + _CHUNK_ROWS - 1) // _CHUNK_ROWS * _CHUNK_ROWS)
        chunks = jnp.take(inputs, places.reshape(-1, _CHUNK_ROWS), axis=0, mode="clip")
        pooled = jax.lax.map(task.predict_chunk, chunks)
        chunk, place = jnp.divmod(jnp.arange(rows), _CHUNK_ROWS)
        return decoded(*(x[chunk, place] for x in pooled))

    shape = (*jax.export.symbolic_shape("rows"), *task.example.shape)
    exported = jax.export.export(jax.jit(predict))(jax.ShapeDtypeStruct(shape, task.example.dtype))
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    signature = {
        "format_version": FORMAT_VERSION,
        "jax": jax.__version__,
        "platforms": exported.platforms,
        "input": _described(exported.in_avals[0]),
        "outputs": {name: _described(array) for name, array in outputs.items()},
    } | ({"level": level} if "mean" in outputs else {})
    folder = Folder(path.parent)
    folder.replace(path.name, bytes(exported.serialize()))
    # Escaped, because the name of a class's folder need not be valid text.
    folder.replace(f"{path.name}.json", json.dumps(signature | about, indent=2).encode())


def _described(array: Any) -> Json:
    return {"shape": ["rows", *array.shape[1:]], "dtype": str(array.dtype)}
