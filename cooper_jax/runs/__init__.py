"""The loop that runs every recipe, with its metrics and evaluation."""
