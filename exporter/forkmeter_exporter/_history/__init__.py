"""The history pipeline.

collector's ledger -> spool -> queue -> consumer -> source log, rates, index -> query

Every step may be repeated: a document has a stable id, and only a newer version replaces it.

service, health       the threads that run the steps, and what they say about themselves
source, spool         from the ledgers to the queue
consumer, rates       from the queue to the source log and the index
query, times, report  questions, and their answers as text
documents, messages   what is carried and stored
parts, backends/      the queue, the source log and the index: their contract, and what fulfils it
target                which of those --history names
database, schema      a SQLite file, and its tables; batches is the spool's
storage/, room        documents in such a file, and room on its disk
http, toml            JSON over HTTP and TOML, for the modules above
"""
