"""Every parser that is fuzzed, by name. Each takes a `Source`, and raises if the parser has broken its word."""

from tests.fuzz import of_operators, of_requests

TARGETS = {target.__name__: target for target in (*of_requests.TARGETS, *of_operators.TARGETS)}
