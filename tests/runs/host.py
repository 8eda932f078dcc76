"""`cooper` as one of several hosts on this machine. HOST_FAULT makes it "slow", or sends it "sigterm" in step 2."""

import functools
import os
import signal
import sys
import time


def misbehave(fault):
    from cooper_jax.recipes.cooper import CooperRecipe
    from cooper_jax.rules import RulePool

    submit, step, steps = RulePool.submit, CooperRecipe.step, []

    def slowly(*arguments):
        time.sleep(0.5)
        return submit(*arguments)

    def preempted(*arguments):
        steps.append(None)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    if fault == "slow":
        RulePool.submit = slowly
    if fault == "sigterm":
        CooperRecipe.step = preempted


if __name__ == "__main__":
    from jaxlib import _jax

    from cooper_jax.cli import main

    # Left alone, gloo listens on whichever address the machine's name has.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    misbehave(os.environ["HOST_FAULT"])
    sys.exit(main())
