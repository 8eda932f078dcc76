"""math-verify and SymPy, for references with sums, products, integrals or limits.

Only a reference can call for them, so a policy cannot steer its completions onto this slow path.
"""

import functools
import re
import sys

_OPERATOR = re.compile(r"\\(?:sum|prod|int|lim)(?![A-Za-z])")


def is_needed(reference: str) -> bool:
    return _OPERATOR.search(reference) is not None


def is_loaded() -> bool:
    return "math_verify" in sys.modules


@functools.cache
def load() -> None:
    """Import the libraries and warm the parser, which takes seconds."""
    proves_equal(r"\sum_{k=1}^{2} k", "3")


def proves_equal(reference: str, answer: str) -> bool:
    """Whether two expressions are provably the same. math-verify only parses: its own comparison rounds."""
    import sympy
    from math_verify import LatexExtractionConfig, parse

    expressions = []
    for text in (reference, answer):
        # The worker's timer stands in for math-verify's, which would replace it.
        found = parse(rf"$\boxed{{{text}}}$", [LatexExtractionConfig()], "no_fallback", "first_match", None)
        if len(found) != 1 or not isinstance(found[0], sympy.Expr):
            return False
        expressions.append(sympy.nsimplify(found[0], rational=True))
    first, second = expressions
    return bool(first.dummy_eq(second) or sympy.simplify((first - second).doit()) == 0)
