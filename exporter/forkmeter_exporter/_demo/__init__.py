"""`forkmeter demo`.

shop  the app
load  its customers
run   starting both beside a collector, and showing the tree
"""
