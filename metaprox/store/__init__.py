"""The schema of run and sweep folders, which `runs` writes and `reports` reads, without JAX."""
