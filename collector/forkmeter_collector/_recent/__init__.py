"""The last quarter of an hour of each app, in the collector's own memory. Shared memory has only totals.

figures   what some calls came to
steps     what happened between two readings
stepping  making a step from each reading
deploys   noticing that new workers have come
recorder  reading the apps often enough, and keeping their steps small
troubles  what is wrong now, in words that a page can show
"""
