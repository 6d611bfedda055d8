"""Grouped tables: metaprox beside a mixed model, GPBoost and a Gaussian process."""
