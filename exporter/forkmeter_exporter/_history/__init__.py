"""The history pipeline.

rings -> ledger -> spool -> queue -> consumer -> source log, rates, index -> query

Every step may be repeated: a document has a stable id, and only a newer version replaces it.
"""
