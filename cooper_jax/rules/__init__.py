"""The rule verifier: answer extraction, comparison and the worker pool. Nothing here imports JAX."""
