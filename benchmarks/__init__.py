"""Ratios between forkmeter and its peers, each pair measured in one run. See docs/performance.md."""
