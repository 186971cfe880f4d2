"""The first release's segments, whose workers go on writing during a rolling upgrade.

`layout` declares the bytes, and `file` copies them out. `records`, `series`, `rings`, `lanes` and `samples` read,
`documents` also writes, `rows` makes the core's values, and `segment` puts them together. Import this package only
once such a file is found.
"""

from forkmeter._segment.layout1.segment import Segment

__all__ = ["Segment"]
