"""One file per training method. Recipes do not import one another."""
