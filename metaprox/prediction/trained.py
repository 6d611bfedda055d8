"""The predictor of a finished run: it adapts to each task's support set as it learned to."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from metaprox.core import Meta
from metaprox.errors import InputError, checked
from metaprox.kinds.codec import Answers, Codec, Columns, Queries, Support, padded
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.loading import kind_of
from metaprox.prediction.adaptation import AdaptedTask, answer_together
from metaprox.prediction.copies import merge_copies
from metaprox.prediction.export.files import checked_path
from metaprox.prediction.export.run import export_tasks
from metaprox.prediction.gallery import Labelled
from metaprox.prediction.judge import Judge
from metaprox.prediction.misfit import misfits
from metaprox.prediction.predictor import AdaptedPredictor, Chunk, Options, Solved
from metaprox.prediction.similarity import Points
from metaprox.prediction.task_rows import TaskRows
from metaprox.runs import Run, load_run
from metaprox.store.classifier_folder import holds_classifier
from metaprox.store.folder import FilePath

_MOST_JUDGED = 2000
Tasks = dict[str | None, AdaptedTask | InputError]


def load_predictor(workdir: FilePath) -> "Predictor":
    """Opens a run for prediction. It needs only the run's folder, not the data it was trained on.

    Args:
        workdir: The folder of a finished run.

    Raises:
        InputError: The folder is not a run, is damaged, or has not been tested as it is now.

    Example:
        >>> predictor = metaprox.load_predictor("runs/omniglot")
        >>> predictor.predict("labelled", "unlabelled")[["file", "prediction", "probability"]]
    """
    if holds_classifier(workdir):
        raise InputError(f"{workdir} holds a classifier. Open it with metaprox.load_classifier.")
    return Predictor(load_run(workdir))


class Predictor:
    """A finished run, ready to adapt to new tasks. Get one from `load_predictor`.

    It follows the `support` protocol: a query's answer depends on the support set and that query.

    Attributes:
        config: The run's config.
    """

    def __init__(self, run: Run) -> None:
        self._codec = kind_of(run.config, run.card).codec(run.card)
        self.config, self._run = run.config, run
        _ = run.calibration  # A damaged run is refused before any examples are read.

    def adapt(
        self, support: Any, *, unlabelled: Any = None, decimal: str | None = None
    ) -> "AdaptedRun":
        """Adapts once, to predict many times.

        Args:
            support: For photos, a folder or zip with a subfolder per class, a table of files, or
                `(images, labels)`. Otherwise a file, a DataFrame, or `(inputs, targets)` in the
                original units. A task also uses any rows that it had in training, so for a run with
                a task column this may be `None`.
            unlabelled: Further rows of the tasks, given like queries, for a semi-supervised run.
            decimal: The decimal mark, `.` or `,`, for files whose numbers are ambiguous.
        """
        known, further = self._codec.support(support, decimal=decimal), None
        if unlabelled is not None:
            if not self._run.learner_for(self._run.card.outputs).refine:
                raise InputError(f"This run's {self.config.learner.name} uses no unlabelled rows.")
            further = self._codec.queries(unlabelled, decimal=decimal)
        return AdaptedRun(self._run, self._codec, known, further)

    def predict(
        self,
        support: Any,
        query: Any,
        *,
        unlabelled: Any = None,
        decimal: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """`adapt`, and then `AdaptedPredictor.predict` with the `options`, such as `level`."""
        adapted = self.adapt(support, unlabelled=unlabelled, decimal=decimal)
        return adapted.predict(query, decimal=decimal, **options)


class AdaptedRun(AdaptedPredictor):
    """A run with its support set. Each task is adapted to when its first query comes."""

    def __init__(self, run: Run, codec: Codec, support: Support, further: Queries | None) -> None:
        known = None
        if isinstance(codec, ItemCodec) and support.examples:
            known = Labelled.of(support.examples, codec.reader)
        super().__init__(codec, support.classes, known)
        self._run, self._support, self._rows = run, support, TaskRows(run, support)
        self._unlabelled: dict[str | None, list[np.ndarray]] = {}
        if further:
            for error in further.errors.values():
                raise InputError(error)
            pairs = zip(self._rows.paired(further), further.tasks.values(), strict=True)
            for task, (_, inputs) in pairs:
                self._unlabelled.setdefault(task, []).extend(map(checked, inputs))
        self._tasks: Tasks = {}
        if len(support.tasks) == 1:
            self._tasks |= self._adapt([self._rows.only_task()])

    def export(
        self,
        path: FilePath,
        *,
        task: str | None = None,
        level: float = 0.9,
        training_rows: bool = False,
    ) -> None:
        """Writes an ONNX or a `jax.export` file, and beside it `PATH.json`, which describes it.

        The function takes any number of rows, a table's in their own units, and gives their
        calibrated `probabilities`, or their `mean`, `lower` and `upper` in the targets' units.

        Args:
            path: Ends in `.onnx` or `.jax`.
            task: The one to write. By default an ONNX file has every task of the support set, and
                takes each row's `task` if there are several.
            level: The fraction of targets that the intervals should hold.
            training_rows: Also adapt on the rows that tasks had in training, as `predict` does, and
                include the tasks that have no others. The file then holds those rows.
        """
        level, run, rows = Options(level).level, self._run, self._rows
        path = checked_path(path, [".onnx", ".jax"])
        if run.card.input_parts or run.card.positions:
            raise InputError(
                "An export takes one array and gives a row one answer, unlike this run."
            )
        about = kind_of(run.config, run.card).preprocessing(run.card) | {"classes": self.classes}
        names: list[str | None] = []
        if path.suffix == ".onnx":
            about.pop("pixels", None)  # Such a file prepares them itself.
            names += [] if task is not None else rows.every_task(with_stored=training_rows)
        if len(names) > 1:
            about["tasks"] = names
        else:
            task = (
                next(iter(names), rows.only_task()) if task is None else rows.named([str(task)])[0]
            )
            names, about["task"] = [task], task
            if not training_rows and rows.has_only_stored(task):
                raise InputError(
                    f"An export holds the rows that it is adapted on, and those of {task!r} are "
                    "training rows. Give it support rows, or allow these with --training_rows "
                    "(training_rows=True)."
                )
        rows.announce(names, with_stored=training_rows)
        names = [*names, None] if len(names) > 1 else names
        adapted = self._adapt(names, with_stored=training_rows, alike=len(names) > 1)
        tasks = [(checked(adapted[name]), rows.new_categories(name)) for name in names]
        export_tasks(path, tasks, self._codec, run.calibration, about, level=level)

    def _adapt(
        self, names: Iterable[str | None], *, with_stored: bool = True, alike: bool = False
    ) -> Tasks:
        """Each adapted task, or why its answers could not hold. If `alike`, they have one shape."""
        run, learner = self._run, self._run.learner_for(len(self.classes) or self._run.card.outputs)
        batches = {name: self._rows.batch(name, with_stored=with_stored) for name in names}
        if alike:
            most = max(int(batch.mask.sum()) for batch in batches.values())
            for name, batch in batches.items():
                batches[name] = jax.tree.map(lambda x: padded(x[:most], most), batch)

        def adapted(name: str | None, meta: Meta) -> AdaptedTask:
            batch = batches[name]
            unlabelled = self._unlabelled.get(name) or self._unlabelled.get(None, [])
            return AdaptedTask(
                learner, meta, batch, unlabelled, seed=run.config.eval.seed, task=name
            )

        def instead(name: str | None, task: AdaptedTask) -> AdaptedTask | InputError:
            problem = f"{task.name} is unlike the tasks of training"
            if not learner.distribution:
                return InputError(
                    f"{problem}: {run.config.learner.name} misses many of its rows even after "
                    "adapting. Check their units and labels, or train on tasks like it."
                )
            logging.getLogger(__name__).warning(
                f"{problem}, so it is predicted from its rows alone."
            )
            vague = learner.init(jax.random.key(0), task.support).params
            return adapted(name, dataclasses.replace(run.final_meta, params=vague))

        tasks = {name: adapted(name, run.final_meta) for name in batches}
        # Tasks of new classes have no prior over their labels to be at odds with.
        judged = list(tasks.values()) if self._support.blank else []
        odd = set(misfits(judged, self._codec, run.calibration))
        return {name: instead(name, task) if task in odd else task for name, task in tasks.items()}

    def _solved(self, asked: Queries, options: Options) -> Solved:
        if options.transductive:
            raise InputError("Only a classifier on a bare encoder learns from its queries.")
        self._rows.announce(distinct := dict.fromkeys(names := self._rows.paired(asked)))
        self._tasks |= self._adapt(name for name in distinct if name not in self._tasks)

        def columns(chunk: Chunk, answers: Answers) -> Columns:
            if asked.unfamiliar is not None:
                new = self._rows.new_categories(names[chunk.task])
                vague = (asked.unfamiliar[chunk.rows] & ~new).any(1)
                answers = dataclasses.replace(answers, blind=answers.blind | vague)
            with np.errstate(invalid="ignore"):
                calibration, level = self._run.calibration, options.level
                return self._codec.columns(answers, self._support, calibration, level=level)

        def solved(chunks: Sequence[Chunk]) -> list[Columns | InputError]:
            pairs = [(self._tasks[names[chunk.task]], chunk) for chunk in chunks]
            sound = [(x, chunk.inputs) for x, chunk in pairs if isinstance(x, AdaptedTask)]
            answers = iter(answer_together(sound))
            return [x if isinstance(x, InputError) else columns(c, next(answers)) for x, c in pairs]

        return solved

    @functools.cached_property
    def _judge(self) -> Judge | None:
        """On the support set, and where tasks share their labels on the rows of training too."""
        if not isinstance(self._codec, ItemCodec):
            return None
        known, batches = self._run.known_tasks, self._support.tasks.values()
        parts: list[Any] = [(x.inputs[x.mask], x.targets[x.mask].argmax(-1)) for x in batches]
        parts += [(known["inputs"], known["targets"].argmax(-1))] if known else []
        labels = pd.Series(np.concatenate([own for _, own in parts] or [[]]))
        if labels.nunique() < 2:
            return None
        most = max(_MOST_JUDGED // labels.nunique(), 2)
        rows = np.sort(labels.sample(frac=1, random_state=0).groupby(labels).head(most).index)
        inputs = np.concatenate([own for own, _ in parts])[rows]
        items = [self._support.items[row] for row in rows] if self._support.items else []
        thumbnails = self._codec.reader.thumbnails(items) if items else None
        classes = pd.factorize(labels[rows])[0]
        points, kept = merge_copies(self._points(inputs, items), classes, thumbnails)
        return Judge(points, classes[kept])

    def _points(self, inputs: np.ndarray, items: Sequence[Any]) -> Points:
        """An encoder's vectors as they are, and other inputs as any features of the body."""
        assert isinstance(self._codec, ItemCodec)
        if self._support.blank:
            return Points(inputs.reshape(len(inputs), -1))
        vectors = checked(self._tasks[None]).features(inputs) if inputs.ndim > 2 else inputs
        return Points(np.nan_to_num(vectors), self._codec.reader.texts(items))
