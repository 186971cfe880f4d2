"""A small shop, its customers, and the code that runs them for `forkmeter demo`."""
