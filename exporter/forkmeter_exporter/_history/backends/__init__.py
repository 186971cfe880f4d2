"""What can stand behind `parts`.

sqlite      all three, in one file
rabbitmq    the queue
cassandra   the source log
opensearch  the index
"""
