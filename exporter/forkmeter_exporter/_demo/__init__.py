"""`forkmeter demo`.

script   what goes wrong, and when
shop     the app
load     its customers
carrier  a service that it calls
keeper   a process that runs those for as long as the demo lives
run      starting that beside a collector, and showing the tree and the breakdown
"""
