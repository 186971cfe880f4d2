"""What a worker can say of itself in its lane, for the collector to pass on. A bit keeps its meaning for good."""

SETTINGS_IGNORED = 1  # the segment has other settings than it asked for
RULES_UNSHARED = 2  # rules that it has loaded bind only itself

# A child does not inherit the bits from here on. _serving/roles.py sets them.
SERVES = 1 << 16  # it takes requests or tasks, so the app is up
IS_NO_WORKER = 1 << 17  # it is left out of the number of workers
