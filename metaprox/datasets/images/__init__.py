"""Image datasets: the benchmarks and one's own, decoded once and memory-mapped."""
