"""The default `table` preset as scikit-learn estimators, which need no run folder."""

# ruff: noqa: N803

import numbers
import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from metaprox.configs import load_config
from metaprox.datasets.tables import load_table
from metaprox.datasets.tables.cells import header_key
from metaprox.errors import InputError
from metaprox.kinds.loading import load_data
from metaprox.prediction.fitted import Fitted
from metaprox.prediction.group_plot import plot_group
from metaprox.prediction.trained import Predictor
from metaprox.runs import fitting

Labelled: TypeAlias = pd.DataFrame | tuple[Any, ...] | None
_Fitted = Fitted  # Version 1 of the pickle looks for it here.


class _GroupEstimator(BaseEstimator):
    """What the regressor and the classifier share."""

    # Under scikit-learn's metadata routing, every method asks for the groups.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}
    pickle_rows = False  # Version 1 of the pickle lacks it.

    def __init__(
        self,
        group_column: str = "group",
        *,
        shots: int = 3,
        order_column: str | None = None,
        categorical_columns: Sequence[str] = (),
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        pickle_rows: bool = False,
    ) -> None:
        self.group_column, self.shots, self.order_column = group_column, shots, order_column
        self.categorical_columns, self.random_state = categorical_columns, random_state
        self.pickle_rows = pickle_rows

    def fit(self, X: Any, y: Any, groups: npt.ArrayLike | None = None) -> Self:
        """Learns from all the groups. `groups` stands in for a `group_column` that `X` lacks."""
        classify, features = isinstance(self, ClassifierMixin), _frame(X)
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        if len(features) == 1:
            raise InputError("fit needs rows of several groups, and X has 1 sample.")
        y = y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y)
        for name in ("model_", "feature_names_in_"):  # Those of an earlier fit.
            self.__dict__.pop(name, None)
        self.n_features_in_, self.target_names_ = features.shape[1], _target_names(y)
        if isinstance(X, pd.DataFrame):
            self.feature_names_in_ = features.columns.to_numpy(object)
        if classify:
            if len(self.target_names_) > 1:
                raise InputError("GroupClassifier takes one target. Fit one for each.")
            labels = pd.Series(column_or_1d(np.asarray(y), warn=True)).dropna().infer_objects()
            check_classification_targets(labels.to_numpy())
            self.classes_ = np.unique(labels.to_numpy())
        rows = self._labelled(X, y, groups)
        self._require_groups(rows)
        settings = {"data.order_column": self.order_column, "seed": _seed(self.random_state)}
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
        self.model_ = Fitted(
            config=config,
            card=data.card,
            final_meta=meta,
            calibration=calibration,
            known_tasks=fitting.known_tasks(data),
            pickle_rows=self.pickle_rows,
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
                takes, as a tuple. They add to the rows that `fit` had of a group.
            level: The fraction of targets that an interval should hold.
        """
        predictor, known, rows = self.predictor_, self._support(support), self._rows(X, groups)
        if known is None:
            self._require_groups(rows)
        return predictor.predict(known, rows, level=level)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: npt.ArrayLike | None = None,
        groups: npt.ArrayLike | None = None,
        *,
        support: Labelled = None,
    ) -> float:
        """The R² of `predict`, or a classifier's accuracy."""
        metric = accuracy_score if isinstance(self, ClassifierMixin) else r2_score
        predicted = self.predict(X, groups, support=support)
        return float(metric(y, predicted, sample_weight=sample_weight))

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
        tags.target_tags.multi_output = not isinstance(self, ClassifierMixin)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _whole_frame(self, X: Any, groups: npt.ArrayLike | None, support: Labelled) -> pd.DataFrame:
        """`predict_frame`, for the methods that have no place for a row's error."""
        frame = self.predict_frame(X, groups, support=support)
        for error in frame["error"].dropna():
            raise InputError(f"{error} `predict_frame` answers the other rows.")
        return frame

    def _has_groups(self, rows: pd.DataFrame) -> bool:
        names = (*rows.columns, *filter(None, rows.index.names))
        return header_key(self.group_column) in {header_key(str(name)) for name in names}

    def _require_groups(self, rows: pd.DataFrame) -> None:
        if not self._has_groups(rows):
            raise InputError(
                f"X has no column {self.group_column!r}, and no `groups` were given. Pass them, or "
                "keep them in X and set group_column, which scikit-learn's scorers need. A name "
                "that `fit` did not see is a new group."
            )

    def _rows(self, X: Any, groups: npt.ArrayLike | None) -> pd.DataFrame:
        rows = _frame(X)
        names = getattr(self, "feature_names_in_", None)
        if names is None or not isinstance(X, pd.DataFrame):  # Columns match by position.
            extra = [name for name in rows if name == self.group_column and names is None]
            features = rows.columns.difference(extra, sort=False)
            if len(features) != self.n_features_in_:
                raise InputError(
                    f"X has {len(features)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            names = [f"x{index}" for index in range(len(features))] if names is None else names
            rows = rows.rename(columns=dict(zip(features, names, strict=True)))
        if groups is None:
            return rows
        grouped, name = _with(rows, [self.group_column], groups), self.group_column
        if name in rows and list(map(_label, rows[name])) != list(map(_label, grouped[name])):
            raise InputError(f"`groups` differs from X's column {name!r}. Give only one of them.")
        return grouped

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
        pickle_rows: Whether a pickle keeps the training rows, to predict their groups from.
    """

    score = _GroupEstimator.score

    def predict(
        self, X: Any, groups: npt.ArrayLike | None = None, *, support: Labelled = None
    ) -> np.ndarray:
        """The means `[rows]`, or `[rows, targets]`. `predict_frame` has intervals too."""
        frame = self._whole_frame(X, groups, support)
        means = frame[[f"{name}_mean" for name in self.target_names_]].to_numpy()
        return means[:, 0] if means.shape[1] == 1 else means


class GroupClassifier(ClassifierMixin, _GroupEstimator):
    """Predicts classes as `GroupRegressor` does numbers, and takes the same arguments."""

    __metadata_request__predict_proba: ClassVar = {"groups": True}
    score = _GroupEstimator.score

    def predict_proba(
        self, X: Any, groups: npt.ArrayLike | None = None, *, support: Labelled = None
    ) -> np.ndarray:
        """The chances `[rows, classes_]`. `predict_frame` also has any new class of `support`."""
        frame, target = self._whole_frame(X, groups, support), self.target_names_[0]
        names = list(map(_label, self.classes_))
        if new := set(frame[f"{target}_prediction"]) - set(names):
            raise InputError(
                f"A row is likeliest to be {min(new)!r}, which only `support` has and so is not "
                "among classes_. Use `predict_frame`, or fit with that class."
            )
        chances = frame[[f"{target}_p_{name}" for name in names]]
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
    if isinstance(X, pd.DataFrame):
        return X.rename(columns=str)
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False)).add_prefix("x")


def _seed(state: Any) -> int:
    if state is None or isinstance(state, numbers.Integral):
        return int(state or 0)
    is_generator = isinstance(state, np.random.Generator)
    return int((state.integers if is_generator else check_random_state(state).randint)(2**31 - 1))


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
