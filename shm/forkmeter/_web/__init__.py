"""What all HTTP adapters share.

conventions.py  how a request is named, and the options
exchange.py     how nested adapters make one call of a request
inside.py       which frameworks and adapters lie under a middleware
asgi.py         the ASGI middleware, which the hooks in _auto/ use too
wsgi.py         likewise for WSGI
site.py         which router an ASGI middleware asks
routes.py       Starlette's routers
unanswered.py   the status of a request whose exception has left our adapter
timings.py      queue time, and a stream's first byte
bodies.py       bytes and streams
outbound.py     HTTP clients
downloads.py    the end of urllib3's answers
"""
