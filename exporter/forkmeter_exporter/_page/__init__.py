"""The web page. Only its own script relies on the JSON, whose shapes are in static/types.d.ts.

assets     the files in static/, as they are served
answers    what the script can ask for
periods    a range of time, from the collector's memory or from history
status     each app's state, and what is wrong
overview   the tables of endpoints and dependencies
resource   one endpoint or dependency
compare    before and after a deploy
rules      each rule with its refusals
words      a rule in plain words
"""
