"""Find apps' segments and fold their series into snapshots and nodes. It knows no HTTP.

The collector keeps nothing between reads, so any number can run, and any can be restarted.
This package serves `forkmeter_exporter` and has no public interface of its own.
"""
