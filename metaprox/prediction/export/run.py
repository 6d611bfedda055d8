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
from metaprox.prediction.export.folding import folded
from metaprox.prediction.export.inputs import Front, Input, of_encoders, of_pixels
from metaprox.store.folder import Json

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
        write_jax(path, functools.partial(predict_chunk, states[0]), given, about)
        return
    front, prior = _front(codec, given), len(tasks) - 1
    rest = folded(predict_chunk, states, jax.ShapeDtypeStruct((1, *example.shape), example.dtype))

    def predict_row(*arrays: jax.Array) -> dict[str, jax.Array]:
        task = prior and jnp.where(arrays[-1] < 0, prior, arrays[-1].clip(max=prior))[0]
        return rest(task, front.encode(*arrays[: len(front.inputs)]))

    def original(*arrays: jax.Array) -> dict[str, jax.Array]:
        state = states[prior and int(arrays[-1][0])]
        return predict_chunk(state, front.encode(*arrays[: len(front.inputs)]))

    whole = front._replace(inputs=[*front.inputs, *[_TASK] * bool(prior)])
    outputs = ["probabilities"] if is_class else ["mean", "lower", "upper"]
    write_onnx(path, predict_row, whole, outputs, about, original=original)


def _front(codec: Codec, given: Input) -> Front:
    if not isinstance(codec, ItemCodec):
        return Front([given._replace(about="a value for each of `inputs`")], lambda rows: rows, {})
    if not isinstance(encoding := codec.encoding, Vectors):
        return of_pixels(Preprocessing(**encoding.about))
    front = of_encoders([encoding.encoder], encoding.tuned)
    return front._replace(encode=lambda *arrays: front.encode(*arrays)[0])
