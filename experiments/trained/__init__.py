"""The long runs behind the headline figures, and the script that keeps them."""
