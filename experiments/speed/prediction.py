"""Times prediction: one warm text, a thousand table groups, and a large support set.

    cd experiments && taskset -c 0 python -m speed.prediction BANKING77

BANKING77 is a folder with that data's `train.csv`, `train_5.csv` and `test.csv`. Each part has a
process of its own and an empty cache of vectors.
"""

import itertools
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import metaprox
from large_tables import table as made_up_table
from speed.rounds import new_process
from speed.table import RAW, Row

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FEW = 1180


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def one_text(folder: Path) -> list[Row]:
    """Medians over new texts, taken in turns. The others are given the same 385 examples."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    support, texts = _texts(folder / "train_5.csv"), _texts(folder / "test.csv").text[::10]
    ours, theirs = metaprox.fit_classifier(ENCODER, support), SentenceTransformer(ENCODER)
    head = LogisticRegression().fit(theirs.encode(list(support.text)), support.label)
    contenders = ours.predict, theirs.encode, lambda x: head.predict_proba(theirs.encode(x))
    times = [[1e3 * seconds(predict, [text]) for predict in contenders] for text in texts]
    own, embedded, classified = map(statistics.median, zip(*times, strict=True))
    return [
        ("`predict` one new text", own, "sentence-transformers, to embed it", embedded, "ms"),
        ("`predict` one new text", own, "that and logistic regression", classified, "ms"),
    ]


def groups() -> list[Row]:
    """New groups bring 5 labelled rows and 5 queries each."""
    rows, regressor = made_up_table(10_500), metaprox.GroupRegressor()
    known, new = rows[:500], rows[500:]
    fit = seconds(regressor.fit, known.drop(columns="y"), known.y)
    own = seconds(regressor.predict, new[::2], support=new[1::2])
    return [("`predict` 1,000 table groups", own, "a fit to 50", fit, "s")]


def large_support(folder: Path, count: int) -> tuple[float, float]:
    """The seconds and the peak gigabytes to fit to so many texts and classify 100."""
    texts = pd.concat([_texts(folder / f"{part}.csv") for part in ("train", "test")])
    texts = texts.sample(frac=1, random_state=0)
    taken = seconds(lambda: metaprox.fit_classifier(ENCODER, texts[:count]).predict(texts[-100:]))
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _texts(file: Path) -> pd.DataFrame:
    return pd.read_csv(file).set_axis(["text", "label"], axis=1)


def main(folder: Path) -> None:
    """Writes the rows."""

    def apart(part: Callable[..., Any], *arguments: Any) -> Any:
        with tempfile.TemporaryDirectory() as cache, new_process(METAPROX_CACHE=cache) as process:
            print(found := process.submit(part, *arguments).result(), flush=True)
        return found

    (few, _), (many, gigabytes) = (apart(large_support, folder, n) for n in (FEW, 10 * FEW))
    label = f"{10 * FEW:,} support texts, in {gigabytes:.1f} GB"
    large = [(label, many, f"{FEW:,} texts, times ten", 10 * few, "s")]
    rows = list(itertools.chain(apart(one_text, folder), apart(groups), large))
    record = {"rows": rows, "versions": {"sentence-transformers": version("sentence-transformers")}}
    (RAW / "prediction.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
