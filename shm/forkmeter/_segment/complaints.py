"""What a worker can say of itself in its lane, for the collector to pass on. A bit keeps its meaning for good."""

SETTINGS_IGNORED = 1  # the segment has other settings than it asked for
RULES_UNSHARED = 2  # rules that it has loaded bind only itself
