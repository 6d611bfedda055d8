import importlib
from pathlib import Path

import pytest

from study.binary import RESULTS
from study.lab import Lab

# These compute their figures themselves, and keep nothing in the ledger.
WITHOUT_LEDGER = ("lwta_cost", "prox_convex_rate", "prox_excess_risk", "prox_nonconvex_bound")
PAGES = [
    page
    for page in sorted(RESULTS.glob("*.md"))
    if page.name.startswith(("lwta_", "prox_", "records"))
    and not page.name.startswith(WITHOUT_LEDGER)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_says_what_the_ledger_holds(page, tmp_path):
    """It also fails once a preset changes under a study, whose figures are then out of date."""
    name, *options = page.stem.split("-")
    lab = Lab(
        dataset=options[0] if options and options[0] != "published" else "sinusoid",
        published="published" in options,
        ledger=RESULTS / "ledger.jsonl",
    )
    written = Path(tmp_path, page.name)
    importlib.import_module(name).study(lab).write(written)
    assert written.read_text(encoding="utf-8") == page.read_text(encoding="utf-8")
