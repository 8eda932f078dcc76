"""Run folders to a web page or a picture. Nothing here imports JAX."""

from cooper_jax.report.hacking import hacking_plot
from cooper_jax.report.page import write_report

__all__ = ["hacking_plot", "write_report"]
