"""The rule, with its work divided between the hosts of a run. Each then holds every result, so they cannot disagree."""

from collections.abc import Sequence
from concurrent.futures import Future

import jax

from cooper_jax.parallel import hosts
from cooper_jax.records import Attempt
from cooper_jax.rewards.checkers import finished
from cooper_jax.rules import Judgement, RulePool


class DividedRule(RulePool):
    def submit(self, attempts: Sequence[Attempt]) -> Future[list[Judgement]]:
        """Several hosts check and exchange at once. Left to `result`, the exchange could come in any order."""
        submit = super().submit
        if jax.process_count() == 1:
            return submit(attempts)
        return finished(hosts.divide(lambda share: submit(share).result(), attempts))

    def unreadable_references(self, references: Sequence[str]) -> list[str]:
        return hosts.divide(super().unreadable_references, references)
