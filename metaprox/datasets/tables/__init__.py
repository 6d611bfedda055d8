"""Tables as few-shot datasets: CSV, TSV and Parquet files, and arrays in memory."""

from metaprox.datasets.tables.arrays import from_arrays
from metaprox.datasets.tables.dataset import TableDataset, TaskRows
from metaprox.datasets.tables.loading import load_table
from metaprox.datasets.tables.schema import Schema

__all__ = ["Schema", "TableDataset", "TaskRows", "from_arrays", "load_table"]
