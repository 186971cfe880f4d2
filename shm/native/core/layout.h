/* The bytes of a segment. This is the only place where they are declared.
 *
 *   0         lanes_at        index_at        arena_at   top    ready       size
 *   +---------+---------------+---------------+----------+------+-----------+
 *   | header  | lanes         | hash index    | records  | free | (a hole)  |
 *   +---------+---------------+---------------+----------+------+-----------+
 *
 * Records refer to each other by 32-bit offset from the start; 0 means none.
 * Fresh memory is zero, and zero is a valid first state for every field.
 */
#pragma once

#include "core/base.h"

typedef _Atomic uint32_t fm_atomic32;
typedef _Atomic uint64_t fm_atomic64;
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "an emulated atomic would not hold across processes");

#define FM_MAGIC UINT64_C(0x524554454d4b5246) /* "FRKMETER" */
#define FM_LAYOUT 1

#define FM_LINE 64
#define FM_MAX_BOUNDS 64
#define FM_MIN_SERIES 16
#define FM_MAX_SERIES 500000
#define FM_MAX_WORKERS 4096
#define FM_MAX_CONTEXTS 2000
#define FM_MAX_SYMBOLS 2048
#define FM_NAME_BYTES 256 /* resources, contexts and origins */
#define FM_CODE_BYTES 64  /* request codes, response codes and block kinds */

#define FM_OVERFLOW "__overflow__"
#define FM_DEFAULT_CONTEXT "sentinel_default_context"

/* File locks, by byte. The first two mean the same in every layout, so that one
 * release can tell whether another is still using a segment. */
#define FM_LOCK_PRESENT 0 /* shared by every attached process */
#define FM_LOCK_DISCARD 1 /* held while the name is being removed */
#define FM_LOCK_DOCUMENT(shelf) (2 + (shelf))
#define FM_LOCK_CLAIM(lane) (128 + 2 * (lane))
#define FM_LOCK_ALIVE(lane) (129 + 2 * (lane))

/* The same in every layout. */
struct fm_preamble {
    fm_atomic64 magic;
    uint32_t layout;
    uint32_t unused;
    /* Every entry compares this with the value it last saw, so changing it makes
     * all workers look at the segment again before their next call. */
    fm_atomic64 change_count;
};

/* Written before the file has a name, and never again. */
struct fm_settings {
    uint32_t size;
    uint32_t index_size; /* a power of two */
    uint32_t max_series;
    uint32_t max_workers;
    uint32_t bound_count;
    uint32_t manual_clock;
    int64_t clock_offset; /* Unix time minus the host's CLOCK_MONOTONIC, in ns */
    double bounds[FM_MAX_BOUNDS]; /* seconds, ascending */
};

/* Rules, as bytes that Python reads; documents.c tells the protocol. */
#define FM_DOCUMENTS 64

struct fm_document {
    fm_atomic64 number; /* 0 while empty or being written */
    fm_atomic32 offset, capacity, length;
};

enum fm_choice { FM_UNCHOSEN, FM_CHOSEN_OFF, FM_CHOSEN_ON };

struct fm_header {
    struct fm_preamble preamble;
    _Atomic int64_t manual_now;
    fm_atomic32 detailed_traffic_size; /* the operator's choice */
    fm_atomic32 switched_off;          /* Sentinel's switch: new calls are neither counted nor checked */
    _Alignas(FM_LINE) struct fm_settings settings;

    _Alignas(FM_LINE) fm_atomic32 top;
    /* Memory below this mark exists. On a full tmpfs, even reading above it is a SIGBUS. */
    fm_atomic32 ready;
    fm_atomic32 series; /* ordinals handed out */
    fm_atomic32 resources;
    fm_atomic32 contexts;
    fm_atomic32 symbols;
    fm_atomic32 states;
    fm_atomic32 first_inbound;
    fm_atomic32 families;
    fm_atomic32 sample_table;

    _Alignas(FM_LINE) fm_atomic64 documents_written;
    struct fm_document documents[FM_DOCUMENTS];
};

/* A lane belongs to one live process at a time; lanes.c tells the protocol. The
 * lane after the last is shared by the processes that found none free.
 *
 * Each block is FM_BLOCK_SERIES words, one per series ordinal:
 *
 *   63            32 31             0
 *   +---------------+---------------+
 *   |   abandoned   |   in flight   |
 *   +---------------+---------------+
 */
#define FM_BLOCK_SERIES 64
#define FM_ONE_ABANDONED (UINT64_C(1) << 32)

/* A lane also lists its running calls, in any order, a word each. A free word is 0.
 *
 *   63                       19 18           0
 *   +--------------------------+-------------+
 *   |  start, in Unix ms       |   ordinal   |
 *   +--------------------------+-------------+
 */
#define FM_LISTED_CALLS 512
#define FM_ORDINAL_BITS 19
_Static_assert(FM_MAX_SERIES <= 1 << FM_ORDINAL_BITS, "a listed call names its series");

struct fm_lane {
    fm_atomic64 owner_count; /* raised by each new owner before its first call */
    fm_atomic64 pid_namespace;
    fm_atomic32 pid;
    fm_atomic32 list;
    _Alignas(FM_LINE) fm_atomic32 blocks[];
};

/* Readers skip kinds that they do not know, so a new kind needs no new layout. */
enum fm_kind {
    FM_CONTEXT = 1, /* key: name */
    FM_RESOURCE,    /* key: name */
    FM_NODE,        /* owner: context; key: offset of the resource */
    FM_SERIES,      /* owner: node; key: inbound, length of request code, request code, origin */
    FM_SYMBOL,      /* key: a code too long to fit in its word */
    FM_STATE,       /* key: a 64-bit hash of what it is for, and a resource's name */
    FM_FAMILY,      /* key: the definition of one of the app's own metrics */
    FM_KINDS,
};

/* Starts every record of the index. Kind, owner and key identify it. */
struct fm_record {
    uint16_t kind;
    uint16_t key_length;
    uint32_t size;
    uint32_t key_at; /* from the start of the record; also the size of its fixed part */
    uint32_t owner;
};

struct fm_resource {
    struct fm_record record;
    fm_atomic32 series;
    fm_atomic32 first_series;
};

/* What a rule remembers. gates.c, permits.c and controls.c say what each keeps in the words and blocks. */
#define FM_STATE_WORDS 2
#define FM_STATE_BLOCKS 14
#define FM_LEAST_STATES 1000 /* there may be this many more states than series */

struct fm_state {
    struct fm_record record;
    fm_atomic64 fingerprint;  /* which rule, or which version of all the rules, it was last set up for */
    fm_atomic64 probed; /* when its owners were last checked for life */
    fm_atomic64 word[FM_STATE_WORDS];
    fm_atomic32 blocks[FM_STATE_BLOCKS];
};

/* One per context and resource. It hangs where it was first seen. */
struct fm_node {
    struct fm_record record;
    uint32_t parent; /* a node, or 0 for the context's entrance */
};

/* A code is text in one word. The low byte is its length, with the text above
 * it, or FM_CODE_SYMBOL, with the offset of a symbol above it. In a table of
 * codes the first position stands for "none" and the last for "all the others". */
#define FM_CODE_INLINE 7
#define FM_CODE_SYMBOL 0xff
#define FM_RESPONSE_CODES 16
#define FM_BLOCK_KINDS 10

enum fm_field { FM_PASSED, FM_BLOCKED, FM_FINISHED, FM_FAILED, FM_MICROSECONDS, FM_FIELDS };

/* The totals as they stood when a time bucket began; ring.c tells the protocol.
 *
 *   63  62         40 39                        0
 *   +---+------------+--------------------------+
 *   | 1 | ring's lap |  low bits of the total   |
 *   +---+------------+--------------------------+
 */
struct fm_checkpoint {
    fm_atomic64 field[FM_FIELDS];
};

/* Both rings are longer than their windows (2 and 60), so that a writer in the
 * next bucket does not overwrite what a reader is still looking at. */
#define FM_HALF_CHECKPOINTS 4
#define FM_SECOND_CHECKPOINTS 64

/* Durations add up in ticks: in nanoseconds, a series with 10,000 calls always
 * in flight would wrap in three weeks. */
#define FM_TICK_NS 100

/* Totals are spread over stripes so that workers seldom share a cache line. Any
 * process may add to any stripe. */
#define FM_STRIPES 4

/* A reply is what an inbound call sends or an outbound one receives. Its bytes are kept by
 * response code, and striped for the first few codes that a series meets. */
#define FM_COMMON_CODES 4

struct fm_stripe {
    fm_atomic64 passed;
    fm_atomic64 ticks;
    fm_atomic64 failed;
    fm_atomic64 request_bytes;
    fm_atomic64 reply_bytes[FM_COMMON_CODES];
    fm_atomic64 finished[FM_RESPONSE_CODES]; /* the add that commits a call */
    fm_atomic64 buckets[];                   /* bound_count + 1, not cumulative */
};

struct fm_series {
    struct fm_record record;
    uint32_t ordinal;
    /* Lists for rules. A series joins them just after it is published, so a kill can leave it out. */
    fm_atomic32 next_of_resource, next_inbound;
    _Atomic int64_t head; /* the newest half second that has all its checkpoints */
    /* Sentinel adds a batch's duration once, a histogram once per call. This is the difference. */
    fm_atomic64 batch_ticks;
    fm_atomic64 response_codes[FM_RESPONSE_CODES];
    fm_atomic64 rare_reply_bytes[FM_RESPONSE_CODES - FM_COMMON_CODES];
    fm_atomic64 block_kinds[FM_BLOCK_KINDS];
    fm_atomic64 blocked[FM_BLOCK_KINDS];
    struct fm_checkpoint halves[FM_HALF_CHECKPOINTS];
    struct fm_checkpoint seconds[FM_SECOND_CHECKPOINTS];
    _Alignas(FM_LINE) unsigned char stripes[];
};

/* The app's own metrics, which unlike records can be removed; samples.c tells the protocol.
 *
 *   +--------------+------------------------+--------+------+
 *   | struct       | cells: value and tag   | labels | text |
 *   +--------------+------------------------+--------+------+
 */
#define FM_MAX_FAMILIES 2000
#define FM_SAMPLE_SIZES 10
#define FM_LARGEST_SAMPLE 65536
#define FM_FIRST_EXEMPLAR 0x8000 /* of the variants */

struct fm_family {
    struct fm_record record;
    fm_atomic32 label_sets, samples, bytes;
};

struct fm_cell {
    _Alignas(16) _Atomic double value;
    fm_atomic64 tag;
};

struct fm_sample {
    fm_atomic64 tag; /* 0 once removed */
    fm_atomic32 next_free;
    fm_atomic32 owner; /* of a gauge's sample, which belongs to one lane */
    struct fm_sample_shape {
        uint32_t family;
        uint16_t variant, cells, labels_length, text_length;
        uint32_t size; /* which free list it came from */
    } shape;
    struct fm_cell cell[];
};

/* Made when the first such metric is, with as many positions as the index. */
struct fm_sample_table {
    fm_atomic64 tags;
    fm_atomic64 free[FM_SAMPLE_SIZES];
    fm_atomic32 samples;
    fm_atomic32 texts_moved; /* lets a reader tell that it may have missed both copies of a text */
    _Alignas(FM_LINE) fm_atomic32 positions[];
};

#define FM_HEADER_BYTES 4096

_Static_assert(sizeof(struct fm_preamble) == 24, "every layout starts with these bytes");
_Static_assert(sizeof(struct fm_header) <= FM_HEADER_BYTES, "the header would run into the lanes");
_Static_assert(sizeof(struct fm_lane) == FM_LINE, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_record) == 16, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_state) == 104, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_sample) == 32 && sizeof(struct fm_sample_table) == 128, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_stripe) == 192, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_series) == 3200, "raise FM_LAYOUT");
