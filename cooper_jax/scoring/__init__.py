"""Everything that judges a completion, and the examples that teach a reward model to."""
