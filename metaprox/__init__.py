"""Functional meta-learning in JAX.

A method is a composition of pure functions of one task:

    task source -> Episode -> Learner(Model, Solver, regulariser) -> meta-gradient -> optax

Names load on first use, so that the command line starts without importing JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
