"""The checks that every shipped learner passes, for your own learners too."""

from metaprox.testing.checks import LearnerChecks, check_learner

__all__ = ["LearnerChecks", "check_learner"]
