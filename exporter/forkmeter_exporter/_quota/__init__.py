"""Limits that hold across hosts: `forkmeter collect --quota-store`.

Workers enforce a key's limit against their host's *lease*, and a key with no lease has the equal share. Collectors move
the leases to where the calls are, and the store keeps their sum within the limit.

job         the thread that settles every app, and how that is going
host        one segment's keys in play: what to report, and what to do with the answers
shares      how much of a limit a host should hold
store       the messages, and the connection to Redis or Valkey
settle.lua  the store's side, and the protocol
"""
