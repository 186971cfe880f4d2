"""How a SQLite file holds the source log and the index.

blocks        the bytes of up to a few hundred documents of one minute
minutes       the tables of blocks: writing, reading, merging and expiring
first_format  the tables of version 1, which have a row for each document, until they are converted
compaction    the job that converts and merges, and gives free space back to the disk
"""
