"""An adapted task as a `jax.export` file, which runs wherever JAX does."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.datasets.tables.schema import encode_inputs, unfamiliar
from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.kinds.row_codec import RowCodec
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.store.folder import FilePath, Json
from metaprox.store.outputs import check_outputs, write_outputs

_CHUNK_ROWS = 32
# In version 1, a table's inputs were standardised and one-hot coded by the caller.
_VERSION = 2


def export_task(
    task: AdaptedTask,
    calibration: Temperature | Intervals,
    table: RowCodec | None,
    about: Json,
    path: FilePath,
    *,
    level: float,
    new_categories: np.ndarray,
) -> None:
    """Writes the function at `path`, and `about` with its signature beside it, as JSON.

    With a `table`, the function takes a value for each feature column, and encodes them itself.
    """
    path = Path(path).expanduser()
    if path.suffix != ".jax":
        raise InputError(f"An export's name must end in .jax, which {path.name} does not.")
    check_outputs(path, description := path.with_name(f"{path.name}.json"))
    example = np.zeros(len(table.schema.feature_columns), np.float32) if table else task.example

    adapted = task.predict_chunk  # It adapts now, and not inside the exported function.

    def predict_chunk(inputs: Any) -> dict[str, Any]:
        outputs, spread = adapted(encode_inputs(table.schema, inputs) if table else inputs)
        if isinstance(calibration, Temperature):
            return {"probabilities": jax.nn.softmax(outputs / calibration.temperature)}
        answers = task.answers(outputs, spread)
        if table:
            vague = (unfamiliar(table.schema, inputs) & ~new_categories).any(1)
            answers = dataclasses.replace(answers, blind=vague | answers.blind)
        codec = table or RowCodec.unscaled((), ("y",) * outputs.shape[1])
        return codec.numbers(answers, calibration, level=level)

    def predict(inputs: jax.Array) -> dict[str, jax.Array]:
        # Networks are written for static shapes, so they get chunks, and only their number varies.
        rows = inputs.shape[0]
        places = jnp.arange((rows + _CHUNK_ROWS - 1) // _CHUNK_ROWS * _CHUNK_ROWS)
        chunks = jnp.take(inputs, places.reshape(-1, _CHUNK_ROWS), axis=0, mode="clip")
        answers = jax.lax.map(predict_chunk, chunks)
        chunk, place = jnp.divmod(jnp.arange(rows), _CHUNK_ROWS)
        return {name: values[chunk, place] for name, values in answers.items()}

    shape = (*jax.export.symbolic_shape("rows"), *example.shape)
    exported = jax.export.export(jax.jit(predict))(jax.ShapeDtypeStruct(shape, example.dtype))
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    signature = {
        "format_version": _VERSION,
        "jax": jax.__version__,
        "platforms": exported.platforms,
        "input": _described(exported.in_avals[0]),
        "outputs": {name: _described(array) for name, array in outputs.items()},
    } | ({"level": level} if "mean" in outputs else {})
    # Escaped, because the name of a class's folder need not be valid text.
    text = json.dumps(signature | about, indent=2)
    write_outputs({description: text.encode(), path: bytes(exported.serialize())})


def _described(array: Any) -> Json:
    return {"shape": ["rows", *array.shape[1:]], "dtype": str(array.dtype)}
