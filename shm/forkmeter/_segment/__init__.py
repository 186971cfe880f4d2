"""Which segment a process records into: its `settings`, the `files` in /dev/shm, and how to `attach` to one.

`layout1` reads the first release's segments, and `interface` is what those have in common with the core's.
"""
