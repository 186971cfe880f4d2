"""`forkmeter top`: its tables, and the screen that shows them."""
