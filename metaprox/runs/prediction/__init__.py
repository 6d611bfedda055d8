"""Adapting a finished run to new labelled examples, and predicting with it."""
