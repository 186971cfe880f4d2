"""Which segment a process records into: its `settings`, the `files` in /dev/shm, and how to `attach` to one."""
