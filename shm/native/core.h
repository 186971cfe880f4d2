/* Operations on a segment. Nothing here knows Python, waits for another process,
 * or believes an offset or a length that it read from shared memory. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <time.h>

#include "layout.h"

#define FM_MILLISECOND INT64_C(1000000)
#define FM_HALF_SECOND (500 * FM_MILLISECOND)
#define FM_SECOND (1000 * FM_MILLISECOND)

#define fm_load(word) atomic_load(word)
#define fm_add(word, amount) atomic_fetch_add(word, amount)
#define fm_swap(word, seen, next) atomic_compare_exchange_strong(word, seen, next)
#define fm_unlikely(condition) __builtin_expect(!!(condition), 0)

struct fm_text {
    const char *bytes;
    size_t length;
};
#define FM_TEXT(literal) ((struct fm_text){literal, sizeof(literal) - 1})

/* ---- segment.c: geometry, memory and time ---- */

/* One process's view of a mapping. The settings are a private copy, checked
 * once, so that later damage to the header cannot move a boundary. */
struct fm_segment {
    union {
        unsigned char *base;
        struct fm_header *header;
    };
    int64_t clock_offset;
    struct fm_settings settings;
    int64_t bounds[FM_MAX_BOUNDS + 1]; /* ns; the last is INT64_MAX */
    uint32_t lane_bytes, lane_blocks, stripe_bytes, series_bytes, index_at, arena_at;
    int fd; /* borrowed; -1 for private memory */
    dev_t device;
    ino_t inode;
    const char *path;
};

enum fm_verdict { FM_SOUND, FM_DAMAGED, FM_OTHER_LAYOUT };

/* Fill in size and index_slots. Returns the bytes that must exist before
 * fm_format(), or 0 if the settings are out of range. */
uint32_t fm_plan(struct fm_settings *settings);
bool fm_format(void *base, const struct fm_settings *settings, int64_t manual_now);
/* `time_shift` is how far this process's time namespace moves CLOCK_MONOTONIC. */
enum fm_verdict fm_open(struct fm_segment *segment, void *base, size_t length, int fd,
                        const char *path, int64_t time_shift);
bool fm_intact(const struct fm_segment *segment);
/* Whether `fd` is open on this segment. Apps close descriptors that are not
 * theirs, and the number may since have gone to one of their own files. */
bool fm_is_file(const struct fm_segment *segment, int fd);
/* Whether the segment's name still leads to it. */
bool fm_is_named(const struct fm_segment *segment);
/* Whether it is shared, named, open and intact. */
bool fm_is_current(const struct fm_segment *segment);
/* Zeroed, line-aligned memory that is never given back; 0 if there is none. */
uint32_t fm_allocate(const struct fm_segment *segment, uint32_t size);
/* The address of `size` allocated bytes, or NULL if the offset is impossible. */
void *fm_at(const struct fm_segment *segment, uint32_t offset, size_t size);

static inline uint32_t fm_round_up(size_t size, uint32_t unit)
{
    return (uint32_t)((size + unit - 1) / unit * unit);
}

static inline uint32_t fm_offset(const struct fm_segment *segment, const void *address)
{
    return address ? (uint32_t)((const unsigned char *)address - segment->base) : 0;
}

/* Unix time in ns, never negative. */
static inline int64_t fm_now(const struct fm_segment *segment)
{
    uint64_t now;
    if (fm_unlikely(segment->settings.manual_clock)) {
        now = (uint64_t)fm_load(&segment->header->manual_now);
    } else {
        struct timespec clock;
        clock_gettime(CLOCK_MONOTONIC, &clock);
        now = (uint64_t)(clock.tv_sec * FM_SECOND + clock.tv_nsec) + (uint64_t)segment->clock_offset;
    }
    return (int64_t)(now & (INT64_MAX >> 1));
}

/* In ns, a few milliseconds behind, and comparable only within this process. */
static inline int64_t fm_coarse_now(void)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    return clock.tv_sec * FM_SECOND + clock.tv_nsec;
}

/* ---- index.c: records by key ---- */

struct fm_key {
    enum fm_kind kind;
    uint32_t owner;
    struct fm_text text;
};

/* Records that this process wrote but another published first, kept for its
 * next insertion. Workers that start together race for every new series. */
struct fm_spares {
    struct fm_spare {
        uint32_t offset, size;
    } of[FM_KINDS];
    uint32_t ordinal_plus_one;
};

static inline fm_atomic32 *fm_index(const struct fm_segment *segment)
{
    return (fm_atomic32 *)(segment->base + segment->index_at);
}

/* The record at `offset` with its key, or NULL unless it is a whole one of that kind. */
void *fm_record_at(const struct fm_segment *segment, uint32_t offset, enum fm_kind kind,
                   struct fm_text *key);
void *fm_find(const struct fm_segment *segment, struct fm_key key);
/* A record that nobody else can see yet, for the caller to fill in and publish. */
void *fm_draft(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key);
/* The record that now has the draft's key: the draft, or one that came first. */
void *fm_publish(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key,
                 void *draft);
/* Find or make a record that starts as zeros, while `*count` is below `limit`. */
void *fm_intern(const struct fm_segment *segment, struct fm_spares *spares, struct fm_key key,
                fm_atomic32 *count, uint32_t limit);
uint64_t fm_hash(struct fm_text text);

/* ---- series.c: which series a call counts under ---- */

struct fm_names {
    struct fm_text context, resource, origin, request_code;
    struct fm_text parent; /* the enclosing call's resource; empty at the top */
    bool inbound;
};

/* The series for these names or, past a limit, an overflow series. NULL only in
 * a damaged segment. */
struct fm_series *fm_series_for(const struct fm_segment *segment, struct fm_spares *spares,
                                const struct fm_names *names, bool *overflowed);
bool fm_series_names(const struct fm_segment *segment, struct fm_text key, uint32_t node,
                     struct fm_names *names);
bool fm_node_names(const struct fm_segment *segment, uint32_t node, struct fm_names *names);
void *fm_context_for(const struct fm_segment *segment, struct fm_spares *spares, struct fm_text name);
unsigned fm_code_slot(const struct fm_segment *segment, struct fm_spares *spares, fm_atomic64 *table,
                      unsigned slots, struct fm_text code);
/* Leaves short text in `scratch`. False if the slot is damaged. */
bool fm_code_text(const struct fm_segment *segment, fm_atomic64 *table, unsigned slots, unsigned slot,
                  char scratch[FM_CODE_INLINE], struct fm_text *text);

static inline struct fm_stripe *fm_stripe(const struct fm_segment *segment, struct fm_series *series,
                                          unsigned number)
{
    return (struct fm_stripe *)(series->stripes + number % FM_STRIPES * segment->stripe_bytes);
}

static inline fm_atomic64 *fm_reply_bytes(struct fm_series *series, struct fm_stripe *stripe, unsigned slot)
{
    return slot < FM_COMMON_CODES ? &stripe->reply_bytes[slot] : &series->rare_reply_bytes[slot - FM_COMMON_CODES];
}

/* ---- ring.c: windows ---- */

struct fm_window {
    uint64_t field[FM_FIELDS];
};

/* Call before adding to a total. Returns the time until which it need not be called again. */
int64_t fm_ring_advance(const struct fm_segment *segment, struct fm_series *series, int64_t now);
/* The windows that end at `*now`, which moves on if a writer has overtaken it. */
void fm_ring_windows(const struct fm_segment *segment, struct fm_series *series, int64_t *now,
                     struct fm_window *second, struct fm_window *minute);
/* The last `buckets` half seconds, or whole ones, up to the one that has `now` in it. */
struct fm_window fm_ring_window(const struct fm_segment *segment, struct fm_series *series, int64_t now,
                                bool whole_seconds, int buckets);

/* As far back as the long ring goes, less the slot that the next second will take. */
#define FM_PAST_SECONDS (FM_SECOND_SLOTS - 2)

struct fm_past {
    struct fm_window second[FM_PAST_SECONDS]; /* oldest first; the last is the one before `now` */
    struct fm_window settled;                 /* the totals at the end of that one */
    uint64_t calls_since;
};

void fm_ring_past(const struct fm_segment *segment, struct fm_series *series, int64_t now, struct fm_past *past);

/* ---- locks.c: locks that end with their process ---- */

struct fm_locker {
    int fd, command;
};

struct fm_hold {
    void *pin;  /* the page whose mapping holds the locks; NULL if the segment's descriptor does */
    off_t byte; /* in that case, the one to unlock at the end, or 0 */
};

enum fm_discard { FM_DISCARDED, FM_IN_USE, FM_CONTENDED, FM_DISCARD_FAILED };

void fm_locks_init(void);
/* Locks taken through `locker` between a successful begin and the seal last until the end. */
bool fm_hold_begin(const struct fm_segment *segment, struct fm_hold *hold, struct fm_locker *locker);
bool fm_lock_byte(struct fm_locker locker, short type, off_t byte);
void fm_hold_seal(struct fm_locker locker);
void fm_hold_end(const struct fm_segment *segment, struct fm_hold *hold);
/* F_UNLCK, F_RDLCK or F_WRLCK. */
short fm_lock_on(int fd, off_t byte);
/* Take the name away from the file open as `fd`, of any layout. */
enum fm_discard fm_discard(int fd, const char *path, bool even_in_use);

/* ---- lanes.c: live processes and their calls in flight ---- */

#define FM_NO_LANE UINT32_MAX

struct fm_seat {
    uint32_t lane;
    uint64_t tenancy;
    struct fm_hold hold;
};

struct fm_lane_state {
    bool alive;
    uint32_t pid;
    uint64_t pid_namespace;
    uint64_t in_flight;
};

/* False if the segment is being discarded, or has been. */
bool fm_join(const struct fm_segment *segment, struct fm_seat *seat);
/* This seat's word for a series, or NULL if there is no room for it. */
fm_atomic64 *fm_flight_word(const struct fm_segment *segment, const struct fm_seat *seat,
                            uint32_t ordinal);
/* Add a lane's calls to two arrays of lane_blocks * FM_BLOCK_SERIES counts.
 * `scratch` is a third of that length. False if the lane is damaged. */
bool fm_lane_read(const struct fm_segment *segment, uint32_t lane, struct fm_lane_state *state,
                  uint64_t *in_flight, uint64_t *abandoned, uint64_t *scratch);
/* The lane's list of running calls. NULL for the shared lane, or if there was no room for one. */
fm_atomic64 *fm_lane_list(const struct fm_segment *segment, uint32_t lane);
bool fm_lane_is_alive(const struct fm_segment *segment, uint32_t lane);
uint64_t fm_series_in_flight(const struct fm_segment *segment, uint32_t ordinal);
/* A name for the seat's process that its lane's next owner will not have. */
uint32_t fm_owner(const struct fm_seat *seat);
bool fm_owner_is_alive(const struct fm_segment *segment, uint32_t owner);
/* False if a block's offset is impossible. */
bool fm_lane_is_sound(const struct fm_segment *segment, uint32_t lane);

/* ---- audit.c: finding damage ---- */

/* What a worker audits at a time: a few microseconds' work, and all of a default index in two minutes. */
#define FM_AUDIT_SLOTS 512

/* Whether these slots of the index, and a lane for every FM_AUDIT_SLOTS of them, counted
 * round and round, hold only what a writer could have stored. */
bool fm_audit(const struct fm_segment *segment, uint32_t first, uint32_t count);
/* Take a damaged segment's magic away, so that the next worker to look replaces it. */
void fm_condemn(const struct fm_segment *segment);

/* ---- guard.c: surviving a truncated file ---- */

/* Get back in front of a handler installed since, such as faulthandler's. */
void fm_guard_arm(void);
bool fm_guard(void *base, size_t length);
void fm_unguard(void *base);
