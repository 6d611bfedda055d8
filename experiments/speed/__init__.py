"""The speed benchmark: the workloads, each library's side, the timing and the table."""
