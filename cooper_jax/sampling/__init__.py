"""Jitted prefill and decoding, and the host code that schedules them."""
