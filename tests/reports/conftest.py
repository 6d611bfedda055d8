import json

import numpy as np
import pytest


def dump(file, contents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(contents))


@pytest.fixture
def write_run(tmp_path):
    """Writes a run's JSON files. `scores` may be "diverged"; other options replace results."""

    def write(name, scores=(1, 2, 3), *, validation=1.0, tasks=None, data=None, **changes):
        folder = tmp_path / name
        dump(folder / "run.json", {"format_version": 1})
        dump(folder / "config.json", {"seed": 0, "train": {"steps": 20}, "data": data or {}})
        metric = changes.get("metric", "mse")
        rows = [
            {"step": 10, "query_loss": 9.0},
            {"step": 20, "query_loss": 0.5, f"validation_{metric}": validation},
        ]
        (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        if isinstance(scores, str):
            dump(folder / "diverged.json", {"step": 21, "last_good_step": 20})
            return folder
        results = {"format_version": 1, "dataset": "sinusoid", "method": "maml", "metric": metric}
        results |= {"mean": np.mean(scores), "ci95": 0.5, "episodes": len(scores), "nll": 0.25}
        results |= {"protocol": "support", "shots": 5, "queries": 10, "adaptation_steps": 1}
        results |= {"parameters": 7, "step": 20, "train_seconds": 2.0, "device": "cpu"}
        results |= {"checkpoint": "last", "validation": {"mean": validation, "ci95": 0.1}}
        results |= {"baselines": {"pooled": {"mean": 8.0, "ci95": 1.0}}, "eval_seed": 0}
        results |= {"data_fingerprint": "abc", "details": "evaluations/test.json"} | changes
        details = {"scores": np.array(scores).tolist(), "tasks": tasks}
        details |= {"adaptation_curve": [{"mean": 4.0}, {"mean": 2.0}]}
        details |= {"reliability": [{"stated": 0.5, "observed": 0.4}]}
        dump(folder / "results.json", results)
        dump(folder / results["details"], results | details)
        return folder

    return write


@pytest.fixture
def write_sweep(tmp_path, write_run):
    """Writes a sweep from (values, options of `write_run`); `None` is a member never started."""

    def write(members, name="sweep"):
        for index, (_, options) in enumerate(members):
            if options is not None:
                write_run(f"{name}/m{index}", **options)
        listed = {f"m{index}": values for index, (values, _) in enumerate(members)}
        dump(tmp_path / name / "sweep.json", {"format_version": 1, "members": listed})
        return tmp_path / name

    return write
