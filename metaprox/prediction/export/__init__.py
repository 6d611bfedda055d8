"""A classifier or an adapted run as a file that runs without metaprox."""
