"""The bytes of layout 1. They never change, so nothing here may come from the core's constants.

    0         HEADER_BYTES    index_at        arena_at   top    ready       size
    +---------+---------------+---------------+----------+------+-----------+
    | header  | lanes         | hash index    | records  | free | (a hole)  |
    +---------+---------------+---------------+----------+------+-----------+

Everything in the arena starts on a line, and is referred to by its 32-bit offset; 0 means none.
"""

from itertools import pairwise
from struct import Struct
from typing import NamedTuple

U32, U64 = Struct("I"), Struct("Q")
ALL_BITS = 2**64 - 1
LINE = 64
CHUNK = 64 * 1024  # `ready` rises in these steps

# ---- The header ----

HEADER_BYTES = 4096
PREAMBLE = Struct("8sI")  # magic, layout
MAGIC, LAYOUT = b"FRKMETER", 1
CHANGE_COUNT_AT = 16  # workers read the rules and the switch again when it moves
MANUAL_NOW_AT = 24
DETAILED_AT = 32  # 0 if the operator has not chosen, 1 for off, 2 for on
SWITCHED_OFF_AT = 36
SETTINGS_AT = 64
# size, index_size, max_series, max_workers, the number of bounds, manual_clock, clock_offset, the bounds
SETTINGS = Struct("6Iq64d")
TOP_AT, READY_AT = 640, 644
SAMPLE_TABLE_AT = 676
DOCUMENTS_WRITTEN_AT = 704
SHELVES_AT, SHELVES = 712, 64
SHELF = Struct("Q3I4x")  # number, which is 0 while empty or being written; offset, capacity, length
LARGEST_DOCUMENT = 512 * 1024

# ---- File locks, by byte ----

LOCK_PRESENT = 0  # shared by every attached process
LOCK_SHELVES = 2  # one each: exclusive while it is written, shared by its document's declarers
LOCK_ALIVE, LOCKS_PER_LANE = 129, 2

# ---- Lanes: one for each of max_workers, and then one that all further processes share ----

LANE = Struct("QQII40x")  # owner count, PID namespace, PID, its list; the offsets of its blocks follow
BLOCK_SERIES = 64
BLOCK = Struct(f"{BLOCK_SERIES}Q")  # by ordinal: abandoned (32 bits) above in flight (32)
LIST = Struct("512Q")  # running calls, or 0: the start in Unix ms above the ordinal
ORDINAL_BITS = 19

# ---- Records, whose offsets are in the index ----

RECORD = Struct("HHIII")  # kind, the key's length, size, where the key starts, owner
CONTEXT = 1  # key: name
RESOURCE = 2  # key: name
NODE = 3  # owner: context; key: the resource's offset; first field: the parent node
SERIES = 4  # owner: node; key: inbound, length of request code, request code, origin; first field: ordinal
SYMBOL = 5  # key: a code too long for its word
STATE = 6  # key: a 64-bit salt and a resource's name; first fields: STATE_FIELDS
FAMILY = 7  # key: the descriptor of one of the app's own metrics
FIXED_BYTES = {CONTEXT: 16, RESOURCE: 24, NODE: 20, SYMBOL: 16, STATE: 104, FAMILY: 28}
NAME_BYTES, CODE_BYTES = 256, 64
STATE_FIELDS = Struct("16xQ8xQ")  # its fingerprint, and a word that is the status if it is a breaker
STATUS_SHIFT = 62  # closed, open or half open, above the Unix ms of the next probe or the prober's name
UNTIL_MASK = 2**43 - 1  # of an open breaker's word: the millisecond from which it lets a probe through

# ---- A series ----

HEAD = Struct("32xq")  # the newest half second that has all its checkpoints
COUNTS = Struct(
    "40xQ128x12Q80x10Q"
)  # extra ticks of batches; reply bytes of the rare codes; blocked, by kind
# A code's low byte is its length, with the text above it, or CODE_SYMBOL, with a symbol's offset above it.
# A table's first position stands for no code, and its last for all that found no room.
RESPONSE_CODES, BLOCK_KINDS = slice(48, 176), slice(272, 352)
CODE_SYMBOL, OVERFLOW = 0xFF, "__overflow__"
# Rings of checkpoints: a word for each field of a Window, as it stood when a half second or a second began.
# A word is a set bit, the ring's lap (23 bits), and the total's low bits.
HALVES_AT, HALVES = 432, 4
SECONDS_AT, SECONDS = 592, 64
FIELDS, TOTAL_BITS, LAPS = 5, 40, 2**23
# Totals are spread over stripes. These are a stripe's words; the buckets are not cumulative.
STRIPES_AT, STRIPES = 3200, 4
PASSED, TICKS, FAILED, REQUEST_BYTES = range(4)
REPLY_BYTES, FINISHED, BUCKETS = slice(4, 8), slice(8, 24), slice(24, None)
TICKS_PER_MICROSECOND = 10

# ---- The app's own metrics: a table with as many positions as the index, each a sample's offset or 0 ----

TEXTS_MOVED_AT, POSITIONS_AT = 92, 128
# tag, which is 0 once removed and never used twice; owner, family, variant, cells, the lengths of labels
# and text, and how often SMALLEST_SAMPLE doubles to its size. Cells, labels and text follow.
SAMPLE = Struct("Q4xII4HI")
CELL_BYTES = 16  # a double, and the tag again
SMALLEST_SAMPLE, SAMPLE_SIZES = 128, 10
OWNER_LANE_BITS = 13  # an owner is the low bits of its lane's owner count, above the lane's number plus one


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Geometry(NamedTuple):
    """The settings, and what follows from them."""

    size: int
    index_size: int
    max_series: int
    max_workers: int
    bounds: tuple[float, ...]
    manual_clock: bool
    clock_offset: int  # Unix time minus the host's CLOCK_MONOTONIC, in ns
    lane_blocks: int
    lane_bytes: int
    stripe_bytes: int
    series_bytes: int
    index_at: int
    arena_at: int


def lay_out(settings: bytes) -> Geometry | None:
    """`None` if no segment has these settings."""
    size, index_size, max_series, max_workers, count, manual, clock_offset, *all_bounds = SETTINGS.unpack(
        settings
    )
    bounds = tuple(all_bounds[:count])
    if not (
        16 <= max_series <= 500_000
        and 1 <= max_workers <= 4096
        and index_size.bit_count() == 1
        and len(bounds) == count
        and all(low < high <= 1e9 for low, high in pairwise((0, *bounds)))
    ):
        return None
    lane_blocks = round_up(max_series, BLOCK_SERIES) // BLOCK_SERIES
    lane_bytes = round_up(LANE.size + lane_blocks * U32.size, LINE)
    stripe_bytes = round_up((BUCKETS.start + count + 1) * U64.size, LINE)
    index_at = HEADER_BYTES + (max_workers + 1) * lane_bytes
    return Geometry(
        *(size, index_size, max_series, max_workers, bounds, bool(manual), clock_offset),
        lane_blocks=lane_blocks,
        lane_bytes=lane_bytes,
        stripe_bytes=stripe_bytes,
        series_bytes=STRIPES_AT + STRIPES * stripe_bytes,
        index_at=index_at,
        arena_at=index_at + index_size * U32.size,
    )
