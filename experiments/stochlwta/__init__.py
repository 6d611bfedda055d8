"""The tables and figures of the StochLWTA-ML slides (Kalais and Chatzis, 2022)."""
