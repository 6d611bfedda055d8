"""A run's adapted tasks as one function of rows, in a file."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.datasets import Preprocessing
from metaprox.datasets.tables.schema import encode_inputs, unfamiliar
from metaprox.evaluation import Intervals, Temperature
from metaprox.kinds.codec import Answers, Codec
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.row_codec import RowCodec
from metaprox.kinds.vectors import Vectors
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.prediction.export.files import write_jax, write_onnx
from metaprox.prediction.export.folding import folded, in_chunks
from metaprox.prediction.export.inputs import Front, Input, of_encoders, of_pixels
from metaprox.store.folder import Json

_CHUNK_ROWS = 32
_TASK = Input("task", ("rows",), "int64", "its position among `tasks`, or -1 for the prior")


def export_tasks(
    path: Path,
    tasks: Sequence[tuple[AdaptedTask, np.ndarray]],
    codec: Codec,
    calibration: Temperature | Intervals,
    about: Json,
    *,
    level: float,
) -> None:
    """Writes the tasks, each with its `new_categories`. Of several, the last is the prior.

    With a table, the function takes a value for each feature column, and encodes them itself.
    """
    table, first = codec if isinstance(codec, RowCodec) else None, tasks[0][0]
    example = np.zeros(len(table.schema.feature_columns), np.float32) if table else first.example

    def predict_chunk(task: Any, inputs: Any) -> dict[str, Any]:
        adapted, (blind, least), new_categories = task
        encoded = encode_inputs(table.schema, inputs) if table else inputs
        outputs, spread = first.predict_from(adapted, encoded)
        if isinstance(calibration, Temperature):
            return {"probabilities": jax.nn.softmax(outputs / calibration.temperature)}
        blind = jnp.full(len(inputs), blind)
        if table:
            blind |= (unfamiliar(table.schema, inputs) & ~new_categories).any(1)
        answers = Answers(outputs=outputs, spread=spread, blind=blind, least=least)
        own = table or RowCodec.unscaled((), ("y",) * outputs.shape[1])
        return own.numbers(answers, calibration, level=level)

    width = len(example) if table else 1
    states = [(x.adapted, x.doubts(), np.broadcast_to(new, width)) for x, new in tasks]
    given = Input("rows", ("rows", *example.shape), str(example.dtype), "")
    is_class = isinstance(calibration, Temperature)
    about = about if is_class else {"level": level} | about
    if path.suffix == ".jax":
        one = functools.partial(predict_chunk, states[0])
        write_jax(path, functools.partial(in_chunks, one, _CHUNK_ROWS), given, about)
        return
    # A support set passes through the network with every chunk, but each row may have its own.
    size, front = _CHUNK_ROWS if len(tasks) == 1 else 1, _front(codec, given)
    rest = folded(predict_chunk, states, jax.ShapeDtypeStruct((size, *example.shape), example.dtype))

    def of_one(*arrays: jax.Array) -> dict[str, jax.Array]:
        return in_chunks(functools.partial(rest, 0), size, front.encode(*arrays))

    def of_each(*arrays: jax.Array) -> dict[str, jax.Array]:
        task = jnp.where((arrays[-1] < 0) | (arrays[-1] >= len(tasks)), len(tasks) - 1, arrays[-1])
        return in_chunks(lambda own, rows: rest(own[0], rows), 1, task, front.encode(*arrays[:-1]))

    outputs = ["probabilities"] if is_class else ["mean", "lower", "upper"]
    if len(tasks) == 1:
        write_onnx(path, of_one, front, outputs, about)
    else:
        write_onnx(path, of_each, front._replace(inputs=[*front.inputs, _TASK]), outputs, about)


def _front(codec: Codec, given: Input) -> Front:
    if not isinstance(codec, ItemCodec):
        return Front([given._replace(about="a value for each of `inputs`")], lambda rows: rows, {})
    if not isinstance(encoding := codec.encoding, Vectors):
        return of_pixels(Preprocessing(**encoding.about))
    front = of_encoders([encoding.encoder], encoding.about["tuned_blocks"])
    return front._replace(encode=lambda *arrays: front.encode(*arrays)[0])
