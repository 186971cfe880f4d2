"""What all HTTP adapters share.

conventions.py  how a request is named, and the options
exchange.py     how nested adapters make one call of a request
inside.py       which frameworks and adapters lie under a middleware
asgi.py         the ASGI middleware, which the hooks in _auto/ use too
wsgi.py         likewise for WSGI
names.py        names that a client can choose, with django_routes.py
keys.py         a quota's key in a request
limit_headers.py  a quota's headers in an answer
site.py         which router an ASGI middleware asks
routes.py       Starlette's routers
unanswered.py   the status of a request whose exception has left our adapter
refusals.py     telling a refusal from a failure, with django_errors.py and starlette_errors.py
timings.py      queue time, and a stream's first byte
bodies.py       bytes and streams
files.py        files that a server sends by itself
outbound.py     HTTP clients
httpx_streams.py  the bodies of httpx's requests and answers
downloads.py    the end of urllib3's answers
"""
