"""What an estimator has learned, and its pickle, which holds only plain values and arrays."""

import dataclasses
import functools
from typing import Any, Self

from ml_collections import ConfigDict

from metaprox.configs.presets import restored_config
from metaprox.core import Learner, Meta
from metaprox.core.paths import by_path, with_leaves
from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.evaluation.calibration import restored_calibration
from metaprox.kinds import DataCard
from metaprox.learners import learned_prior
from metaprox.prediction.task_rows import name_digest
from metaprox.runs.building import state_shapes
from metaprox.runs.fitting import Arrays
from metaprox.store.migrations import migrate

_VERSION = 2
_learner = functools.cache(learned_prior)  # Equal estimators share their compiled programs.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """What `Predictor` needs of a run, with the meanings that `Run` gives them."""

    config: ConfigDict
    card: DataCard
    final_meta: Meta
    calibration: Temperature | Intervals
    known_tasks: Arrays
    withheld_tasks: frozenset[str] = frozenset()
    pickle_rows: bool = False

    def learner_for(self, classes: int) -> Learner:
        """The learned prior, which takes any number of classes."""
        return _learner(**{k: v for k, v in self.config.learner.items() if k != "name"})

    def __getstate__(self) -> dict[str, Any]:
        hidden = () if self.pickle_rows else self.known_tasks.get("names", ())
        return {
            "format_version": _VERSION,
            "config": self.config.to_dict(),
            "card": dataclasses.asdict(self.card),
            "parameters": by_path(self.final_meta),
            "calibration": dataclasses.asdict(self.calibration),
            "known_tasks": self.known_tasks if self.pickle_rows else {},
            "withheld_tasks": sorted({*self.withheld_tasks, *map(name_digest, hidden)}),
            "pickle_rows": self.pickle_rows,
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if (stored := migrate("estimator", stored))["format_version"] != _VERSION:
            raise InputError("This estimator was pickled by a newer metaprox. Upgrade this one.")
        config, card = restored_config(stored["config"]), DataCard(**stored["card"])
        shapes, targets = (
            state_shapes(config, card).meta,
            None if card.categorical else card.outputs,
        )
        self.__dict__.update(
            config=config,
            card=card,
            final_meta=with_leaves(shapes, [stored["parameters"][x] for x in by_path(shapes)]),
            calibration=restored_calibration(stored["calibration"], targets),
            known_tasks=stored["known_tasks"],
            withheld_tasks=frozenset(stored["withheld_tasks"]),
            pickle_rows=stored["pickle_rows"],
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # Nothing changes it, and a copy in memory should keep the rows.
