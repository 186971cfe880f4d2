"""Rules: checked by `vetting`, shared through `store`, turned into checks by `planner`, and followed by `worker`."""
