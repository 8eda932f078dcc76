"""Models with their verbs: sample, score, update."""
