"""The parts of `speed.py`: the workloads, each library's side, the timing and the report."""
