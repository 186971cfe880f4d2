"""The HTTP interface.

web          the WSGI app: routes, content types and errors
access       who may read, and who may change things
server       the server: its limits, and its loop
connections  all that is used of waitress beyond its public API
systemd      inherited sockets, readiness and the watchdog
"""
