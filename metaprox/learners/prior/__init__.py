"""The parts of `learned_prior`: its Gaussian process, its likelihoods, and how it is fitted."""
