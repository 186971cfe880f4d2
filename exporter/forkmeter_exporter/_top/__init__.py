"""`forkmeter top`.

views   its tables
screen  the live screen that shows them
"""
