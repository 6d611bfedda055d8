"""Tables as few-shot datasets: CSV, TSV and Parquet files, and arrays in memory."""

from metaprox.datasets.tables.arrays import from_arrays
from metaprox.datasets.tables.inspection import inspect_table
from metaprox.datasets.tables.loading import load_table
from metaprox.datasets.tables.rows import Rows, read_rows
from metaprox.datasets.tables.schema import Schema
from metaprox.datasets.tables.splits import TableDataset, TaskRows
from metaprox.datasets.tables.writing import write_csv

__all__ = [
    "Rows",
    "Schema",
    "TableDataset",
    "TaskRows",
    "from_arrays",
    "inspect_table",
    "load_table",
    "read_rows",
    "write_csv",
]
