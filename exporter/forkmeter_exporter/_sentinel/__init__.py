"""Sentinel's command API, and the commands that forkmeter adds to it.

api        what a command is, and the table of them
commands   the present: /tree, /origin, /cnode, /traffic, /workers and others
past       /metric and /history
rules      /getRules, /setRules and the switch
text       nodes as Sentinel prints them
heartbeat  registering with Sentinel's dashboard
dashboard  keeping what that dashboard loses of a rule
"""
