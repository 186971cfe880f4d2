"""The only reader of segments. It returns typed, immutable values, and knows no HTTP and no wire format.

Segments
    _apps       which apps there are, and reading them all
    _reader     every read of a segment
    _control    every change to one by an operator: rules, the switch, settings and resetting
    _leases     its leases on the limits that hosts share
    _host       the segments' files, and the room that they have

Values
    _values     a snapshot and its parts
    _errors     what can be raised
    _grouping   adding series up
    _tally      the same for a scrape, done by the core
    _nodes      Sentinel's nodes and the call tree
    _breakdown  each endpoint's inner calls and own time
    _endpoints  each endpoint's percentiles
    _busy       for how long the workers have had requests in hand
    _changes    the series that have counted something between two snapshots
    _activity   rates and percentiles between two snapshots
    _durations  fine buckets packed into bytes, to keep and to add
    _recent     the last quarter of an hour, and what is wrong now
    _traffic    calls and bytes by request code
    _running    calls in flight, and their ages
    _workers    what the workers use of the machine
    _staffing   how many workers there are, and whether the app is down
    _backlog    connections that wait on the workers' sockets
    _limits     the limits in force, and the breakers' states
    _refusals   what each rule has refused, and the keys refused most
    _health     every degraded state, with its cure
    _rules      checking rules before they are loaded
    _reach      the rules that bind nobody
    _custom     the apps' own metrics

History
    _documents  one series in one minute
    _ledger     from one segment's seconds to documents, each call once
    _sharing    the durations of a reading that spans two minutes
    _books      a ledger for each segment, as segments come and go

It needs nothing from an earlier run but the ledgers, which its caller stores. So any number can run, and any
can be restarted. This package serves `forkmeter_exporter` and has no public interface of its own.

PYTEST_DONT_REWRITE, or pytest would warn whenever this was imported before it loads our plugin.
"""
