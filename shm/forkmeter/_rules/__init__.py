"""Rules: checked in `schema`, shared through `store`, turned into checks by `planner`, and followed by `worker`."""
