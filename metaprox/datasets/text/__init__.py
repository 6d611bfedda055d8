"""Texts, from tables with a column of them."""
