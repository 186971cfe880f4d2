"""Call a URL with requests and with httpx, telling the callee who we are.

FORKMETER_APP=storefront python -m examples.outbound http://localhost:8000/orders/7
"""

import sys

import httpx
import requests

import forkmeter.httpx
import forkmeter.requests

session = forkmeter.requests.meter(requests.Session(), resource="shop", origin_header="X-Caller")
client = forkmeter.httpx.meter(httpx.Client(), resource="shop", origin_header="X-Caller")

if __name__ == "__main__":
    with forkmeter.entry("page"):
        print(session.get(sys.argv[1]).text, client.get(sys.argv[1]).text)
