"""From a table's values to a network's inputs and targets. Training and prediction share it."""

import numpy as np

from metaprox.datasets.tables.limits import check_limit
from metaprox.datasets.tables.schema import Schema


def encode_inputs(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Standardises numbers and one-hot codes categories.

    Args:
        schema: With its means and scales.
        values: [rows, feature columns]. A text feature is its position among its categories,
            or -1 for an unseen one, which becomes all zeros.

    Returns:
        float32 [rows, features].
    """
    is_text = np.array([kind == "text" for kind in schema.feature_kinds])
    if not is_text.any():
        return _standardised(values, schema.feature_mean, schema.feature_scale)
    widths = np.array([len(categories) or 1 for categories in schema.feature_categories])
    starts = widths.cumsum() - widths
    check_encoded_size(schema, len(values))
    inputs = np.zeros((len(values), widths.sum()), np.float32)
    scaled = _standardised(values, schema.feature_mean, schema.feature_scale)
    inputs[:, starts[~is_text]] = scaled[:, ~is_text]
    for column in np.flatnonzero(is_text):
        seen = np.flatnonzero(values[:, column] >= 0)
        inputs[seen, starts[column] + values[seen, column].astype(int)] = 1
    return inputs


def encode_targets(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Standardises targets [rows, d], or one-hot codes class positions [rows] as bool."""
    if schema.classes is None:
        return _standardised(values, schema.target_mean, schema.target_scale)
    return values[:, None] == np.arange(len(schema.classes))


def check_encoded_size(schema: Schema, rows: int) -> None:
    """Refuses a number of rows whose encoding would be too large."""
    width = sum(len(categories) or 1 for categories in schema.feature_categories)
    width += len(schema.classes or schema.target_columns)
    advice = "Leave out the columns with the most categories, or keep a sample of the tasks."
    check_limit("Once one-hot coded, the table", rows * width, "encoded values", advice)


def moments(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each column of [rows, d]; a constant has scale 1."""
    deviation = values.std(axis=0, dtype=np.float64)
    # Rounding gives a constant such as 0.1 a tiny deviation, so test the values themselves.
    varies = (values != values[0]).any(axis=0) & (deviation > 0)
    mean = values.mean(axis=0, dtype=np.float64)
    return tuple(mean.tolist()), tuple(np.where(varies, deviation, 1.0).tolist())


def _standardised(
    values: np.ndarray, mean: tuple[float, ...], scale: tuple[float, ...]
) -> np.ndarray:
    # Centring in float64 keeps the small differences between large values such as timestamps.
    centred = values - np.array(mean)
    return np.divide(centred, scale, out=np.empty(centred.shape, np.float32))
