"""What a Redis command's arguments say about it: its verb, and whether it waits on purpose."""

from collections.abc import Iterable, Sequence

from forkmeter._web.conventions import OTHER_METHOD

# Those that redis-py has no method of the same name for, and the ends of modules' commands, as in FT.SEARCH.
_MORE = "DEL WATCH UNWATCH MULTI EXEC DISCARD SENTINEL ADD AGGREGATE CREATE RANGE SEARCH"
_MODULES = frozenset(["BF", "CF", "CMS", "FT", "JSON", "TDIGEST", "TOPK", "TS"])
_WAITING = frozenset("BLMOVE BLMOVEM BLMPOP BLPOP BRPOP BRPOPLPUSH BZMOVE BZMPOP BZPOPMAX BZPOPMIN".split())  # noqa: SIM905
_READING_STREAMS = frozenset(["XREAD", "XREADGROUP"])

_known = set(_MORE.split())
# The verbs that never wait, each to itself. Most commands need only a look-up here.
PLAIN: dict[object, str] = {}


def learn(client: type) -> None:
    """Take the verbs from the client's methods, so that they are bounded and yet follow its releases."""
    for name in dir(client):
        _known.update([name.upper(), name.partition("_")[0].upper()])
    _known.discard("")
    PLAIN.update({verb: verb for verb in _known - _WAITING - _READING_STREAMS})


def _words(argument: object, most: int) -> list[str]:
    text = argument[:most].decode("latin-1") if isinstance(argument, bytes) else argument
    return text[:most].upper().split() if isinstance(text, str) else []


def describe(arguments: Sequence[object]) -> tuple[str, bool]:
    """The verb, and whether the command waits. Its first argument may be a whole line, keys and all."""
    words = _words(arguments[0], 200) if arguments else []
    verb = words[0] if words else ""
    if verb in _READING_STREAMS:
        # XREADGROUP begins with GROUP and two names, which could be taken for options.
        skipped = 3 if verb == "XREADGROUP" and len(words) == 1 else 0
        options = [*words, *(word for each in arguments[1 + skipped : 12] for word in _words(each, 8))]
        return verb, "BLOCK" in options[: options.index("STREAMS") if "STREAMS" in options else None]
    if verb == "TS.READ":  # its options follow a key and a time
        return verb, "BLOCK" in words[3:] or any(_words(each, 8) == ["BLOCK"] for each in arguments[3:8])
    if verb in _known:
        return verb, verb in _WAITING
    module, _, rest = verb.partition(".")
    return (OTHER_METHOD if module not in _MODULES else verb if rest in _known else module), False


def describe_batch(commands: Iterable[Sequence[object]], is_transaction: bool) -> tuple[str, bool]:
    """As OpenTelemetry names one: with its commands' verb if they have only one. Nothing waits in a transaction."""
    verbs, waits = set(), False
    for arguments in commands:
        if not (verb := PLAIN.get(arguments[0])):
            verb, this_waits = describe(arguments)
            waits |= this_waits
        verbs.add(verb)
    kind = "MULTI" if is_transaction else "PIPELINE"
    return f"{kind} {verbs.pop()}" if len(verbs) == 1 else kind, waits and not is_transaction
