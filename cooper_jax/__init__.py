"""Reinforcement learning for language models, with a reward model trained alongside the policy."""
