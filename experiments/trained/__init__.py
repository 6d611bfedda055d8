"""The long runs behind the headline figures, and the script that keeps them."""

from pathlib import Path

TRAINED = Path(__file__).parent
