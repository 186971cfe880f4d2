"""Which segment a process records into.

settings    what a worker can be told
files       the files in /dev/shm
attach      finding, making and replacing a segment
deployment  which of an app's processes were started together
private     telling the collector of a worker that has none
complaints  what else a worker can tell it
builtin     forkmeter's own families among the app's own metrics
integrations  which libraries each process meters
carrying    bringing totals along into a new segment
upgrade     living beside the first release, whose segments `layout1` reads
interface   what segments of both layouts offer
"""
