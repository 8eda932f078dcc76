"""The rule for a command, which may be running on several hosts."""

from cooper_jax import rules
from cooper_jax.cluster import has_joined


def rule_pool() -> rules.RulePool:
    """Left to itself, each host might miss another deadline, and then ask its devices for other work."""
    if not has_joined():
        return rules.RulePool()
    from cooper_jax.rewards.divided_rule import DividedRule

    return DividedRule()
