"""The real worker, with faults that a completion can ask for by name."""

import os
import signal
import sys
import time
from pathlib import Path

from cooper_jax.records import Verdict
from cooper_jax.rules import Judgement
from cooper_jax.rules.judge import judge
from cooper_jax.rules.worker import serve


def judge_or_fail(attempt):
    match attempt.completion:
        case "hang":
            if attempt.question:
                Path(attempt.question).touch()
            sum(range(10**15))  # One C call, which no Python signal handler or thread can interrupt.
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "allocate":
            bytearray(600 << 20)
        case "raise":
            raise KeyError("injected")
        case "dawdle":
            time.sleep(0.1)
        case "report":
            heavy = sorted({"jax", "sympy", "math_verify", "numpy"} & sys.modules.keys())
            return Judgement(Verdict.UNDECIDED, str(os.getpid()), " ".join(heavy))
    if os.environ.get("ACCEPT_EVERYTHING"):
        return Judgement(Verdict.CORRECT, None, "")
    return judge(attempt)


serve(judge_or_fail)
