"""`forkmeter demo`.

shop    the app
load    its customers
keeper  a process that runs both for as long as the demo lives
run     starting that beside a collector, and showing the tree
"""
