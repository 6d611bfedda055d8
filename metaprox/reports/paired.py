"""The table of a comparison: each method's chosen settings on fresh seeds, less the reference."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from metaprox.datasets.tables.writing import csv_bytes
from metaprox.errors import RunError, spoken
from metaprox.reports.choosing import Contest, Setting
from metaprox.reports.comparison import differences, differences_table
from metaprox.reports.formats import TextTable
from metaprox.reports.frame import read_results
from metaprox.reports.phrases import assignments, describe_test, interval, metric_title
from metaprox.reports.scores import verdict
from metaprox.reports.sweep_tables import budget, edge_warnings
from metaprox.store.outputs import write_outputs


def write_paired(
    folder: Path, seeds: Mapping[str, list[Path]], tuning: Mapping[str, Contest]
) -> str:
    """Writes `comparison.md`, `.tex` and `.csv` in `folder`, and returns the text to print.

    Args:
        folder: The comparison's.
        seeds: By row, the runs of its fresh seeds. The first is the reference.
        tuning: By row, the settings that it chose among, if it had any.
    """
    found = {name: read_results(*paths) for name, paths in seeds.items()}
    settings = {name: Setting(runs.loc[list(runs.latest)]) for name, runs in found.items()}
    if not (scored := {name: x for name, x in settings.items() if x.finished}):
        raise RunError(f"Every run in {folder} diverged.")
    (first, reference), records, rows = next(iter(scored.items())), [], []
    for name, setting in settings.items():
        chosen = assignments(tuning[name].settings[0].values) if name in tuning else "–"
        record = {"name": name, "chosen": chosen, "seeds": setting.finished}
        record |= {"diverged": setting.diverged, "metric": reference.metric}
        cells = ["diverged", "", ""]
        if setting.finished:
            score, paired = setting.score, setting.less(reference)
            record |= dataclasses.asdict(score)
            cells[:2] = (
                interval(setting.metric, score.mean, score.ci95),
                "reference" * (name == first),
            )
            if not paired:
                cells[2] = record["verdict"] = "tested on other data"
            elif name != first:
                cells[1] = interval(setting.metric, paired.mean, paired.ci95, signed=True)
                cells[2] = verdict(paired.mean, paired.ci95, setting.higher_is_better)
                record |= {
                    "difference": paired.mean,
                    "difference_ci95": paired.ci95,
                    "verdict": cells[2],
                }
        records.append(record)
        rows.append([name, chosen, *cells, f"{setting.finished} of {len(setting.runs)}"])
    trials = [len(contest.settings) for contest in tuning.values()]
    several = any(setting.finished > 1 for setting in scored.values())
    notes = [f"Intervals are 95%, over {'seeds and episodes together' if several else 'episodes'}."]
    notes += [f"{'Higher' if reference.higher_is_better else 'Lower'} is better."]
    notes += [f"{first}: {budget(reference)}"]
    notes += [
        f"Each chose among {count} settings on validation, with another seed."
        for count in trials[:1]
    ]
    notes += [
        f"Warning for {name}: {x}" for name, own in tuning.items() for x in edge_warnings(own)
    ]
    header = ["method", "chosen", metric_title(reference.metric), "paired difference"]
    tables = [
        TextTable(
            title=describe_test(reference.first),
            header=[*header, "verdict", "seeds"],
            rows=rows,
            names=2,
            notes=notes,
        ),
        differences_table(differences([x.first for x in scored.values()]), list(scored)),
    ]
    tables = [table for table in tables if table.rows]
    texts = {"md": map(TextTable.markdown, tables), "tex": map(TextTable.latex, tables)}
    files = {end: ("\n\n".join(parts) + "\n").encode() for end, parts in texts.items()}
    files["csv"] = csv_bytes(pd.DataFrame(records))
    write_outputs({folder / f"comparison.{end}": contents for end, contents in files.items()})
    last = spoken(f"The table is in {folder / 'comparison.md'}, and as .tex and .csv beside it.")
    return "\n\n".join([*map(TextTable.text, tables), last])
