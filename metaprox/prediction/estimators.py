"""The default `table` preset as scikit-learn estimators, which need no run folder."""

# ruff: noqa: N803

import dataclasses
import functools
import unicodedata
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
from matplotlib.axes import Axes
from ml_collections import ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from metaprox.configs import load_config
from metaprox.configs.methods import options_of
from metaprox.core import Learner, Meta
from metaprox.datasets.tables import load_table
from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.kinds import DataCard
from metaprox.kinds.loading import load_data
from metaprox.learners import learned_prior
from metaprox.prediction.group_plot import plot_group
from metaprox.prediction.predictor import Predictor
from metaprox.runs import fitting

Labelled: TypeAlias = pd.DataFrame | tuple[Any, ...] | None
# Estimators with the same settings share a learner, and so its compilations.
_learner = functools.cache(learned_prior)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Fitted:
    """What a `Predictor` needs of a run, in memory."""

    config: ConfigDict
    card: DataCard
    final_meta: Meta
    calibration: Temperature | Intervals
    known_tasks: fitting.Arrays

    def learner_for(self, classes: int) -> Learner:
        return _learner(**options_of(self.config.learner))


class _GroupEstimator(BaseEstimator):
    """What the regressor and the classifier share."""

    def __init__(
        self,
        group_column: str = "group",
        *,
        shots: int = 3,
        order_column: str | None = None,
        categorical_columns: Sequence[str] = (),
        random_state: int = 0,
    ) -> None:
        self.group_column, self.shots, self.order_column = group_column, shots, order_column
        self.categorical_columns, self.random_state = categorical_columns, random_state

    def fit(self, X: Any, y: Any, groups: npt.ArrayLike | None = None) -> Self:
        """Learns from all the groups. `groups` stands in for a `group_column` that `X` lacks."""
        classify, features = isinstance(self, ClassifierMixin), _frame(X)
        self.n_features_in_ = features.shape[1]
        if isinstance(X, pd.DataFrame):
            self.feature_names_in_ = features.columns.to_numpy(object)
        self.target_names_ = _target_names(y)
        rows = self._labelled(features, y, groups)
        if classify:
            if len(self.target_names_) > 1:
                raise InputError("GroupClassifier takes one target. Fit one for each.")
            self.classes_ = np.unique(pd.Series(np.ravel(y)).dropna().to_numpy())
        settings = {"data.order_column": self.order_column, "seed": self.random_state or 0}
        config = load_config(f"table:{self.shots}s", settings)
        dataset = load_table(
            rows,
            task_column=self.group_column,
            target_columns=self.target_names_,
            categorical_columns=[*self.categorical_columns, *self.target_names_ * classify],
            order_column=self.order_column,
            classify=classify,
            min_rows=1,
            seasons=config.data.seasons,
        )
        data = load_data(config, dataset)
        meta, calibration = fitting.fit(config, data)
        self.model_ = _Fitted(
            config=config,
            card=data.card,
            final_meta=meta,
            calibration=calibration,
            known_tasks=fitting.known_tasks(data),
        )
        return self

    @property
    def predictor_(self) -> Predictor:
        """The fitted model as a `Predictor`, to adapt once or to export."""
        check_is_fitted(self, "model_")
        return Predictor(self.model_)  # type: ignore[arg-type]

    def predict_frame(
        self,
        X: Any,
        groups: npt.ArrayLike | None = None,
        *,
        support: Labelled = None,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """`X`'s columns and index, followed by those that `metaprox predict` gives.

        Args:
            X: The rows to predict, with the columns of `fit`.
            groups: Their groups, if `X` has no `group_column`.
            support: Labelled rows of their groups: a DataFrame with the target, or what `fit`
                takes, as a tuple. A group with none uses its rows from `fit`, or else the prior.
            level: The fraction of targets that an interval should hold.
        """
        predictor, known = self.predictor_, self._support(support)
        return predictor.predict(known, self._rows(X, groups), level=level)

    def plot(
        self,
        X: Any,
        x: str,
        *,
        support: Labelled = None,
        level: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """Draws the fit to the rows `X` of one group against their column `x`.

        It shows the interval or each class's chance, the `support` rows, and any targets in `X`.
        """
        frame = self.predict_frame(X, support=support, level=level)
        columns = {"x": x, "target": self.target_names_[0], "group": self.group_column}
        return plot_group(frame, self._support(support), level=level, ax=ax, **columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _rows(self, X: Any, groups: npt.ArrayLike | None) -> pd.DataFrame:
        rows = _frame(X)
        if not isinstance(X, pd.DataFrame):
            if rows.shape[1] != self.n_features_in_:
                raise InputError(f"X has {rows.shape[1]} columns, not {self.n_features_in_}.")
            rows.columns = pd.Index(getattr(self, "feature_names_in_", rows.columns))
        return rows if groups is None else _with(rows, [self.group_column], groups)

    def _labelled(self, X: Any, y: Any, groups: npt.ArrayLike | None = None) -> pd.DataFrame:
        if shared := set(self.target_names_) & set(rows := self._rows(X, groups)):
            raise InputError(
                f"X has a column {min(shared)!r}, which is the target's name. Drop it."
            )
        return self._with_labels_as_text(_with(rows, self.target_names_, y))

    def _support(self, support: Labelled) -> pd.DataFrame | None:
        if isinstance(support, tuple):
            return self._labelled(*support)
        return None if support is None else self._with_labels_as_text(support)

    def _with_labels_as_text(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(self, ClassifierMixin) or (name := self.target_names_[0]) not in rows:
            return rows
        return rows.assign(**{name: rows[name].astype(object).map(_label, na_action="ignore")})


class GroupRegressor(RegressorMixin, _GroupEstimator):
    """Predicts numbers for groups, new or known, from a few labelled rows of each.

    Args:
        group_column: The column, or the level of the index, that names each row's group.
        shots: The labelled rows that a new group is expected to bring. Any number will work.
        order_column: If those are a group's earliest rows, the column that orders them.
        categorical_columns: Columns of numbers to take as categories.
        random_state: The seed of the folds and of the starting points.
    """

    def predict(
        self, X: Any, groups: npt.ArrayLike | None = None, *, support: Labelled = None
    ) -> np.ndarray:
        """The means `[rows]`, or `[rows, targets]`. `predict_frame` has intervals too."""
        frame = self.predict_frame(X, groups, support=support)
        means = frame[[f"{name}_mean" for name in self.target_names_]].to_numpy()
        return means[:, 0] if means.shape[1] == 1 else means


class GroupClassifier(ClassifierMixin, _GroupEstimator):
    """Predicts classes as `GroupRegressor` does numbers, and takes the same arguments."""

    def predict_proba(
        self, X: Any, groups: npt.ArrayLike | None = None, *, support: Labelled = None
    ) -> np.ndarray:
        """The chances `[rows, classes_]`. `predict_frame` also has any new class of `support`."""
        frame = self.predict_frame(X, groups, support=support)
        chances = frame[[f"{self.target_names_[0]}_p_{_label(c)}" for c in self.classes_]]
        return chances.div(chances.sum(axis=1), axis=0).to_numpy()

    def predict(
        self, X: Any, groups: npt.ArrayLike | None = None, *, support: Labelled = None
    ) -> np.ndarray:
        """The likeliest of `classes_`, `[rows]`."""
        likeliest = self.predict_proba(X, groups, support=support).argmax(1)
        return self.classes_[likeliest]


def _label(value: Any) -> str:
    """As a table's reader spells it. A gap turns whole numbers into floats, so 1.0 is 1."""
    text = f"{value:.0f}" if isinstance(value, float | np.floating) and value % 1 == 0 else value
    return unicodedata.normalize("NFC", str(text)).strip()


def _frame(X: Any) -> pd.DataFrame:
    return X.rename(columns=str) if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")


def _target_names(y: Any) -> list[str]:
    if isinstance(y, pd.DataFrame):
        return list(map(str, y))
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return [f"y{index}" for index in range(np.shape(y)[1])]
    return [name if isinstance(name := getattr(y, "name", None), str) else "y"]


def _with(rows: pd.DataFrame, names: Sequence[str], values: Any) -> pd.DataFrame:
    """`rows` with further columns, matched by position as scikit-learn does, and not by index."""
    values = pd.DataFrame(values)
    if values.shape != (len(rows), len(names)):
        raise InputError(f"{', '.join(names)} has shape {values.shape}, but X {len(rows)} rows.")
    return rows.assign(**{name: values.iloc[:, i].array for i, name in enumerate(names)})
