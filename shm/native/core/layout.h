/* The bytes of a segment. This is the only place where they are declared.
 *
 *   0        4096     used_at   doomed_at   arena_at             ready       size
 *   +--------+--------+---------+-----------+--------------------+-----------+
 *   | header | lanes  | two bits for a line | records and blocks | (a hole)  |
 *   +--------+--------+---------+-----------+--------------------+-----------+
 *
 * The arena is handed out in lines of 64 bytes. Its parts refer to each other by 32-bit offset
 * from the start; 0 means none. Fresh memory is zero, which is a valid first state for every field.
 */
#pragma once

#include "core/base.h"

#define FM_MAGIC UINT64_C(0x524554454d4b5246) /* "FRKMETER" */
#define FM_LAYOUT 2

/* Readers skip kinds of record that they do not know, but a sweeper would free their memory. So a release
 * that adds a kind raises this and the header's `least_sweeper`, and needs no new layout. */
#define FM_SWEEPER 1

#define FM_LINE 64
#define FM_LINE_BITS 26 /* enough for the number of any line */
#define FM_MAX_BOUNDS 64
#define FM_MIN_SERIES 16
#define FM_MAX_SERIES 500000
#define FM_MAX_WORKERS 4096
#define FM_MIN_KEYS 16
#define FM_MAX_KEYS 10000000
#define FM_DEFAULT_KEYS 200000
#define FM_SPARE_LANES 1024 /* for processes beyond max_workers */
#define FM_MAX_CONTEXTS 2000
#define FM_MAX_FAMILIES 2000
#define FM_NAME_BYTES 256 /* resources, contexts and origins */
#define FM_CODE_BYTES 64  /* request codes, response codes and kinds of refusal */

#define FM_OVERFLOW "__overflow__"
#define FM_DEFAULT_CONTEXT "sentinel_default_context"

/* File locks, by byte. The first two mean the same in every layout, so that one
 * release can tell whether another is still using a segment. */
#define FM_LOCK_PRESENT 0 /* shared by every attached process */
#define FM_LOCK_DISCARD 1 /* held while the name is being removed */
#define FM_LOCK_DOCUMENT(shelf) (2 + (shelf))
#define FM_LOCK_CLAIM(lane) (128 + 2 * (lane))
#define FM_LOCK_ALIVE(lane) (129 + 2 * (lane))

/* ---- Records ---- */

/* Each kind with its owner and its key. A record ends with its owner, if not before. */
enum fm_kind {
    FM_CONTEXT = 1, /* name */
    FM_NODE,        /* context; the resource's name */
    FM_RESOURCE,    /* name */
    FM_TIMING,      /* resource; inbound and the request code. Its series add up to one histogram */
    FM_SERIES,      /* timing; origin. It counts the calls of the context that came first */
    FM_TWIN,        /* series; a reference to a node. It counts those of another context */
    FM_REMAINDER,   /* series or timing; an fm_source. Totals that no call adds to */
    FM_STATE,       /* what it is for (64 bits), the rule's fingerprint (64), and a resource's name */
    FM_PARAMETER,   /* hashes of a rule and of one value of its parameter */
    FM_VALUE_POOL,  /* likewise */
    FM_FAMILY,      /* the definition of one of the app's own metrics */
    FM_SAMPLE,      /* family; the labels' values */
    FM_PART,        /* sample or family; an fm_source, whose detail is the variant */
    FM_BUDGET,      /* a hash of one limit of a quota and of one key */
    FM_KINDS,
};

enum fm_table { FM_CALLS, FM_STATES, FM_VALUES, FM_OWN, FM_BUDGETS, FM_TABLES };

/* Leads to a record for as long as that has a tag with these low bits. */
struct fm_ref {
    uint32_t offset, tag;
};

/* Nothing else that can start a line, such as UTF-8, has this top byte. */
#define FM_TAG_MARK (UINT64_C(0xff) << 56)

/* A stamp is the second of a record's last use, counted from the segment's birth; for a limit's
 * state, the last second in which it is needed. Or it is FM_RETIRED with the number of a sweep. */
#define FM_FOREVER UINT32_C(0x7fffffff)
#define FM_RETIRED UINT32_C(0x80000000)

enum fm_flag {
    FM_IS_POOL = 1,
    FM_IS_BREAKER = 2,
    FM_IS_LASTING = 4, /* a sample that means something while it is idle, as a gauge does */
};

/* Starts every record. index.c tells the protocol. */
struct fm_record {
    fm_atomic64 tag; /* FM_TAG_MARK and a number that is never used twice; 0 once it is unlinked */
    fm_atomic32 next, stamp;
    struct fm_ref owner;
    uint16_t key_at; /* from the start of the record; also the size of its fixed part */
    uint16_t key_length, kind, flags;
};

/* Where totals came from: the identity of an earlier segment, or one of these. */
enum { FM_FROM_HERE, FM_FROM_PRIVATE_MEMORY };

struct fm_source {
    uint64_t segment, detail;
};

/* ---- Fine buckets; buckets/fine.c tells the protocol ---- */

/* A word is 0 while it is free.
 *
 *   63      54 53          40 39                                 0
 *   +---------+--------------+-----------------------------------+
 *   | classic | fine bucket  | count                             |
 *   +---------+--------------+-----------------------------------+
 */
#define FM_NUMBER_BITS 14
#define FM_COUNT_BITS 40
#define FM_NODE_WORDS 7
#define FM_STRIPE_WORDS 3

struct fm_fine_node {
    fm_atomic64 words[FM_NODE_WORDS];
    fm_atomic32 below[2];
};

/* ---- Calls ---- */

struct fm_resource {
    struct fm_record record;
    fm_atomic32 series, first_series;
};

/* It hangs where it was first seen, or at the context's entrance if that node is gone. */
struct fm_node {
    struct fm_record record;
    struct fm_ref parent;
};

/* Durations add up in ticks: in nanoseconds, a series with 10,000 calls always
 * in flight would wrap in three weeks. */
#define FM_TICK_NS 100

/* A series keeps its first short response codes in a word each: the length, with the text above it. */
#define FM_COMMON_CODES 2
#define FM_SHORT_CODE 7
#define FM_RESPONSE_CODES 14
#define FM_REFUSAL_KINDS 8
#define FM_REMAINDER_CODES 64

/* A reply is what an inbound call sends or an outbound one receives. */
struct fm_count {
    fm_atomic64 calls; /* the add that commits a call */
    fm_atomic64 reply_bytes;
};

/* One more response code, or a kind of refusal. */
struct fm_code {
    fm_atomic32 next;
    uint32_t length;
    struct fm_count count;
    char text[];
};

/* A busy series spreads its totals over stripes, so that workers seldom share a cache line.
 * Any process may add to any stripe. */
#define FM_STRIPES 4

struct fm_stripe {
    fm_atomic64 passed, ticks;
    struct fm_count by_code[1 + FM_COMMON_CODES]; /* the first is for calls with no response code */
    fm_atomic64 failed, request_bytes;
    fm_atomic64 first_words[FM_STRIPE_WORDS];
    fm_atomic32 fine;
    fm_atomic32 exemplars;   /* one for each classic bucket. This and the next are used only in the first stripe */
    _Atomic int64_t born_ms; /* since when the totals count, in Unix time; 0 if that is not known */
    fm_atomic64 buckets[];   /* bound_count + 1, not cumulative */
};

#define FM_EXEMPLAR_WORDS 5

struct fm_exemplar {
    fm_atomic64 words[FM_EXEMPLAR_WORDS], checksum;
};

enum fm_field { FM_PASSED, FM_BLOCKED, FM_FINISHED, FM_FAILED, FM_MICROSECONDS, FM_FIELDS };

/* The totals as they stood when a time bucket began; ring.c tells the protocol. Each pair has
 * the ring's lap, and the low bits of two totals or all of the last.
 *
 *           63  62 61          48 47                      0
 *   low    | 0 | 1 | lap, high   | total                   |
 *   high   | lap, low            | total                   |
 */
struct fm_checkpoint {
    fm_pair pair[(FM_FIELDS + 1) / 2];
};

/* Both rings are longer than their windows (2 and 60), so that a writer in the
 * next bucket does not overwrite what a reader is still looking at. */
#define FM_HALF_CHECKPOINTS 4
#define FM_SECOND_CHECKPOINTS 64
#define FM_PIECE_CHECKPOINTS 4

struct fm_rings {
    struct fm_checkpoint halves[FM_HALF_CHECKPOINTS];
    fm_atomic32 pieces[FM_SECOND_CHECKPOINTS / FM_PIECE_CHECKPOINTS]; /* of the ring of seconds, taken on need */
};

/* Also a twin and a remainder. */
struct fm_series {
    struct fm_record record;
    fm_atomic64 head; /* the newest half second that has its checkpoints, above the line of the rings */
    struct fm_ref node;
    fm_atomic32 next_of_resource; /* joined just after it is published, so a kill can leave it out */
    fm_atomic32 more_codes, refusals, more_stripes;

    fm_atomic64 common_codes[FM_COMMON_CODES];
    struct fm_count other_codes;
    fm_atomic64 other_refusals;
    /* Sentinel adds a batch's duration once, a histogram once per call. This is the difference. */
    fm_atomic64 batch_ticks;
    fm_atomic64 dropped; /* calls that a live process abandoned */
    fm_atomic32 killed;  /* and those that a dead one did, once they have left its lane */
    uint32_t made_in;    /* the sweep from which a remainder counts */
    _Alignas(FM_LINE) unsigned char first_stripe[];
};

/* ---- Lanes ---- */

/* A lane lists what its process is doing, in any order, a word each; lanes.c tells the protocol.
 *
 *   63    61 60                              26 25             0
 *   +-------+----------------------------------+---------------+
 *   | doing | detail                           | series' line  |
 *   +-------+----------------------------------+---------------+
 */
enum fm_doing {
    FM_NOTHING,
    FM_VISITING,  /* detail: the number of sweeps when the visit began */
    FM_RUNNING,   /* detail: the low bits of its start, in Unix ms */
    FM_FINISHING, /* committed, and still adding */
    FM_ABANDONED,
    FM_MOVING, /* detail: what the series' `killed` will be with it */
};
#define FM_DETAIL_BITS 35

struct fm_lane {
    fm_atomic64 owner_count; /* raised by each new owner before its first call */
    fm_atomic64 pid_namespace;
    fm_atomic64 deployment;
    fm_atomic32 pid;
    fm_atomic32 complaints; /* bits that Python defines, for as long as the process lives */
    fm_atomic32 unlisted;   /* visits for which there was no word */
    fm_atomic32 more;
    _Atomic int64_t busy, busy_until; /* see busy.h. The first is twice the total, plus 1 while the lane is busy */
    fm_atomic64 words[9];
};

struct fm_lane_block {
    fm_atomic32 more;
    fm_atomic64 words[63];
};

/* ---- Limits ---- */

/* What a rule remembers. gates.c, permits.c and controls.c say what each keeps where. */
struct fm_state {
    struct fm_record record;
    fm_pair pair;
    fm_atomic64 word;
    fm_atomic64 probed;        /* when its owners were last checked for life */
    fm_atomic64 rules_version; /* under which it last caught up with the rings */
    fm_atomic32 more;
};

struct fm_permit_block {
    fm_atomic32 more;
    fm_atomic64 words[7];
};

struct fm_parameter {
    struct fm_record record;
    fm_pair pair;
};

/* For values that find no room for a record. A new one displaces the stalest of its set. */
#define FM_SPARE_VALUES 8192

struct fm_spare_value {
    fm_atomic64 hash, used_at;
    fm_pair pair;
};

/* budgets.c tells the protocol. Its key is not last, so that finding and spending a light key take one cache line. */
#define FM_BUDGET_BLOCKS 32

struct fm_budget {
    struct fm_record record;
    fm_pair pair;
    uint64_t id;
    fm_atomic32 seconds; /* of its period */
    fm_atomic32 times[FM_BUDGET_BLOCKS];
};

/* A shared budget that the collector settles with other hosts; see quotas.c and leases.c. */
#define FM_LEASE_WAYS 16

struct fm_lease {
    fm_atomic32 limit, seconds, demand, was_reset; /* from workers */
    fm_atomic32 granted;                           /* one more than this host may spend, or 0 */
    fm_atomic32 elsewhere;                         /* what the other hosts have spent */
    _Atomic int64_t free_elsewhere_at, void_before;
};

struct fm_lease_set {
    fm_atomic64 ids[FM_LEASE_WAYS];
    struct fm_lease leases[FM_LEASE_WAYS];
};

#define FM_REFUSED_KEYS 1024

struct fm_refused_key {
    fm_pair pair; /* the rule above the count, and the key's digest */
    fm_atomic32 stamp;
};

/* Rules, as bytes that Python reads; documents.c tells the protocol. */
#define FM_DOCUMENTS 64

struct fm_document {
    fm_atomic64 number; /* 0 while empty or being written */
    fm_atomic64 buffer; /* its capacity, above its offset */
    fm_atomic64 length;
};

/* ---- The app's own metrics ---- */

#define FM_FIRST_EXEMPLAR 0x8000 /* of the variants */
#define FM_MOST_CELLS 1024
#define FM_LARGEST_TEXT 65535

struct fm_family {
    struct fm_record record;
    fm_atomic32 samples, lines;
    fm_atomic32 declarers[2]; /* the last process to come to it, and one that has been there for longer */
    fm_atomic32 removals;
    fm_atomic32 wanted; /* since the last sweep that retired */
    fm_atomic64 newest, keeper; /* of its deployments: the newest, and a live server or else the oldest live one */
};

/* A sample has the values that all processes add to. A part has one lane's values, or a text. */
struct fm_sample {
    struct fm_record record;
    struct fm_ref family;
    fm_atomic32 holder; /* of a lane's values */
    union {
        fm_atomic32 text; /* if it has no cells */
        fm_atomic32 fine; /* of a histogram, whose cells are the sum and then the classic buckets */
    };
    _Atomic int64_t born_ms; /* as a stripe's */
    _Atomic double cell[];
};

/* A gauge has these cells in each lane, and readers get the first four. SHOWN is the process's OWN value combined with
 * LEFT, what the lane's dead owners left, so that dead workers take no room. MARK is when the most recent mode was
 * set. The last two are the deployments that OWN and LEFT came from, or 0 if nothing was left. */
enum {
    FM_GAUGE_SHOWN, FM_GAUGE_OWN, FM_GAUGE_LEFT, FM_GAUGE_MARK, FM_GAUGE_CELLS,
    FM_GAUGE_OWN_BY = FM_GAUGE_CELLS, FM_GAUGE_LEFT_BY, FM_GAUGE_LANE_CELLS
};

struct fm_stored_text {
    uint64_t number; /* higher in a later one */
    uint32_t length;
    char bytes[];
};

/* ---- The header ---- */

/* The same in every layout. */
struct fm_preamble {
    fm_atomic64 magic;
    uint32_t layout;
    fm_atomic32 is_discarded; /* its name was taken away on purpose, so its totals are not to be carried over */
    /* Every entry compares this with the value it last saw, so changing it makes
     * all workers look at the segment again before their next call. */
    fm_atomic64 change_count;
};

/* Written before the file has a name, and never again. */
struct fm_settings {
    uint32_t size;
    uint32_t heads; /* of the table of calls; a power of two */
    uint32_t max_series;
    uint32_t max_workers;
    uint32_t bound_count;
    uint16_t manual_clock;
    uint16_t compact;             /* sized for a small share of its series being busy at once */
    int64_t clock_offset;         /* Unix time minus the host's CLOCK_MONOTONIC, in ns */
    int64_t born;                 /* in Unix seconds */
    double bounds[FM_MAX_BOUNDS]; /* seconds, ascending */
    uint64_t max_keys;            /* 0 for the default, which gets no room of its own */
};

enum fm_choice { FM_UNCHOSEN, FM_CHOSEN_OFF, FM_CHOSEN_ON };

#define FM_TROUBLES(X) \
    X(TROUBLE_SERIES_OVERFLOW) X(TROUBLE_LABEL_SET_OVERFLOW) X(TROUBLE_RULE_NOT_ENFORCED) X(TROUBLE_LIMITS_POOLED) \
    X(TROUBLE_WINDOWS_MISSING) X(TROUBLE_IN_FLIGHT_MISSING) X(TROUBLE_RETIRING_STALLED) X(TROUBLE_SEGMENT_REPLACED) \
    X(TROUBLE_PERCENTILES_ROUGH) X(TROUBLE_KEYS_POOLED) X(TROUBLE_QUOTA_LOCAL)
enum fm_trouble { FM_TROUBLES(FM_ENUMERATOR) FM_KNOWN_TROUBLES };

/* Where room is wanted. */
enum fm_wanted {
    FM_WANTED_FOR_CALLS = 1,
    FM_WANTED_FOR_OWN = 2,
    FM_WANTED_IN_A_FAMILY = 4,
    FM_WANTED_IN_A_FULL_FAMILY = 8,
};

/* sweep.c tells the protocol. */
struct fm_sweep {
    fm_atomic32 sweeper; /* the process that is taking a step */
    fm_atomic32 least_sweeper;
    fm_atomic32 wanted;
    fm_atomic32 phase, table, cursor;
    fm_atomic32 began;         /* a stamp */
    fm_atomic32 retiring;      /* the wants that it serves */
    fm_atomic32 number;        /* if there are any; it rises by two, and the one in between is for what is folded */
    fm_atomic32 idle_before;   /* a stamp */
    fm_atomic32 published;     /* the last sweep whose retirements count */
    fm_atomic32 moving, moves; /* the word whose abandoned call is being moved, and the steps of all moves */
    fm_atomic32 live_lines;
    _Atomic int64_t next_sweep, next_retiring, next_for_a_full_family; /* no sooner than */
    _Atomic int64_t waiting_since;
    fm_atomic32 fine_lines_off; /* those that it has met, less the header's count when it began to collect */
};

struct fm_header {
    struct fm_preamble preamble;
    _Atomic int64_t manual_now;
    _Atomic int64_t sweep_at; /* from when calls take steps of a sweep */
    fm_atomic32 sweeps;
    fm_atomic32 detailed_traffic_size; /* the operator's choice */
    fm_atomic32 switched_off;          /* Sentinel's switch: new calls are neither counted nor checked */
    fm_atomic32 retire_after;          /* seconds */
    _Alignas(FM_LINE) struct fm_settings settings;

    /* Memory below this mark exists. On a full tmpfs, even reading above it is a SIGBUS. */
    _Alignas(FM_LINE) fm_atomic32 ready;
    fm_atomic32 lanes_used;
    fm_atomic32 tables[FM_TABLES + 3], spare_values;
    fm_atomic64 filling_until;          /* on the host's monotonic clock: totals are being carried into this segment */
    fm_atomic64 newest_server;          /* the newest deployment that has had a worker */
    _Atomic int64_t busy_base;          /* what to take from the sum of the lanes' busy time */
    fm_atomic64 carried_to, carried_at; /* the identity of the one that its own went to, and when last */

    _Alignas(FM_LINE) fm_atomic64 tags;
    _Atomic int64_t lines_until_sweep;
    fm_atomic32 counts[32]; /* of records, by kind */
    fm_atomic32 striped, fine_lines;
    fm_atomic32 cursors[64]; /* by a run's length: no word of the bitmap before this one has such a run free */
    _Alignas(FM_LINE) fm_atomic64 texts_and_marks;
    _Alignas(FM_LINE) struct fm_sweep sweep;

    _Alignas(FM_LINE) struct fm_troubled {
        fm_atomic64 count;
        _Atomic int64_t last_at;
    } troubles[32];

    fm_atomic64 documents_written;
    struct fm_document documents[FM_DOCUMENTS];

    _Alignas(FM_LINE) fm_atomic32 refused_keys, leases;
    fm_atomic32 hosts;           /* that share quotas, as the collector last said */
    _Atomic int64_t hosts_until; /* for how long its word holds */
};

#define FM_HEADER_BYTES 4096

_Static_assert(sizeof(struct fm_preamble) == 24, "every layout starts with these bytes");
_Static_assert(sizeof(struct fm_header) <= FM_HEADER_BYTES, "the header would run into the lanes");
_Static_assert(sizeof(struct fm_record) == 32 && sizeof(struct fm_series) == 128, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_stripe) == 120 && sizeof(struct fm_rings) == 256, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_lane) == 128 && sizeof(struct fm_lane_block) == 512, "raise FM_LAYOUT");
_Static_assert(sizeof(struct fm_state) == 80 && sizeof(struct fm_sample) == 56, "raise FM_LAYOUT");
