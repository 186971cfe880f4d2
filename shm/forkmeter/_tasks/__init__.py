"""Count the tasks of a queue's workers.

core.py      what all share: beginning a task's call, delaying a task that is refused, and ending the call
celery.py    one for each library, with every use of its undocumented parts
dramatiq.py
rq.py
"""
