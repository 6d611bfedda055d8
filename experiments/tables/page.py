"""The benchmark's page, from its ledger."""

import numpy as np
import pandas as pd
import scipy.stats

from metaprox.reports import markdown_table

OURS = "metaprox"


def page(ledger: pd.DataFrame) -> str:
    """A row for each table and a summary, over the splits on which metaprox was measured."""
    ours = ledger[ledger.method == OURS]
    ledger = ledger.merge(ours[["table", "seed"]])
    if len(ledger) == len(ours):
        return "Not run: this page needs metaprox and a peer on the same split.\n"
    means = ledger.pivot_table(index="table", columns="method", sort=False)
    errors, peers = means["error"], means["error"].drop(columns=OURS)
    best, ratios = peers.idxmin(axis=1), errors[OURS] / peers.min(axis=1)
    intervals = ledger.reindex(columns=["table", "method", "coverage", "width", "queries"]).dropna()
    by_table = intervals.groupby(["table", "method"]).mean()
    narrower, rows = [], []

    header = ["Table", *peers, OURS, "Ratio", "Coverage, best peer's", "Width ratio", "Seconds"]
    for table, row in errors.iterrows():
        coverage = width = ""
        if (table, OURS) in by_table.index:
            own, peer = by_table.loc[table, OURS], by_table.loc[table, best[table]]
            narrower.append(own.width / peer.width)
            coverage, width = f"{own.coverage:.1%}, {peer.coverage:.1%}", f"{narrower[-1]:.2f}"
        scores = ["" if np.isnan(row[name]) else f"{row[name]:#.4g}" for name in (*peers, OURS)]
        seconds = f"{means['seconds'][OURS][table]:.0f}"
        rows.append([table, *scores, f"{ratios[table]:.3f}", coverage, width, seconds])

    logs, own = np.log(ratios), intervals[intervals.method == OURS]
    low, high = np.exp(scipy.stats.t.interval(0.95, len(logs) - 1, logs.mean(), logs.sem()))
    covered = own.groupby("table").coverage.mean()
    summary = [
        f"{len(ratios)} tables, {len(ours)} splits in all. Against each table's best peer:",
        "",
        f"- The geometric mean of the error ratio is **{np.exp(logs.mean()):.3f}** "
        f"(95% over tables: {low:.3f} to {high:.3f}). It is below 1 on {(ratios < 1).sum()}.",
        f"- The worst table is {ratios.idxmax()}, at **{ratios.max():.3f}**.",
    ]
    if narrower:
        summary.append(
            f"- 90% intervals hold **{np.average(own.coverage, weights=own.queries):.1%}** of all "
            f"queries, and from {covered.min():.1%} to {covered.max():.1%} on each table. Their "
            f"width is {scipy.stats.gmean(narrower):.2f} times the peer's (geometric mean)."
        )
    return "\n".join([*summary, "", markdown_table(header, rows), ""])
