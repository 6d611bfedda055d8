"""Tables as few-shot datasets: CSV, TSV, Parquet and Excel files, DataFrames and arrays."""

from metaprox.datasets.tables.dataset import TableDataset, TaskRows, from_arrays, load_table
from metaprox.datasets.tables.schema import Schema

__all__ = ["Schema", "TableDataset", "TaskRows", "from_arrays", "load_table"]
