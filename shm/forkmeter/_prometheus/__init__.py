"""The stand-in for prometheus_client: its `classes`, what is `shared` by them, and their `storage` in the segment."""
