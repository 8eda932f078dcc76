"""Tree search over steps of Python that are really run, and the training data that its trees give."""
