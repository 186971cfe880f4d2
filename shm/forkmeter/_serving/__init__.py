"""What a process tells the collector of its part in a server.

roles      whether it is a worker or a master
servers    how each known server shows that, before any request has come
listeners  the sockets on which it listens
histograms how long requests and streams have waited
"""
