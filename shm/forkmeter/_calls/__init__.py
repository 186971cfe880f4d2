"""Ways to wrap code in a call: the `metered` decorator, a `subscription` to a source, and `waiting` for a turn."""
