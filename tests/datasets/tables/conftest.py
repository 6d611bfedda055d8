import pytest

from metaprox.datasets.tables import load_table

SITES = ("NA", "007", "Zürich", "b", "c")
SOILS = ("clay", "sand", "loam")


@pytest.fixture
def text():
    """Five sites with three rows each; the header is row 1."""
    rows = [
        f"{site},{SOILS[k]},{k - 1 + i / 4},{1000 * (k + 1) + i + 0.5}"
        for i, site in enumerate(SITES)
        for k in range(3)
    ]
    return "\n".join(["site,soil,dose,crop", *rows, ""])


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def load(save):
    def load(content, name="table.csv", **options):
        defaults = {"task_column": "site", "target_columns": ("crop",)}
        return load_table(save(content, name), **defaults | options)

    return load
