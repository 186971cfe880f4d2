"""`forkmeter top`.

window     the readings that a frame is made from
table      columns, and how figures are written in them
head       the app's state and saturation
breakdown  the rows of where each endpoint's time goes
views      its tables
screen     the live screen that shows them
"""
