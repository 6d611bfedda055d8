"""The tables and the theory of the Meta-MinibatchProx poster (Zhou et al., 2019)."""
