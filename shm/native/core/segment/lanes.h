/* Live processes, and what each is doing. */
#pragma once

#include "core/segment/locks.h"

struct fm_seat {
    uint32_t lane;
    uint32_t sweeps; /* the header's, at the last visit */
    uint64_t owner_count, deployment;
    struct fm_hold hold;
    fm_atomic64 **free; /* a stack of the list's free words */
    uint32_t free_count, word_count;
    fm_atomic32 *last_link;
    int64_t grow_at, sweep_at; /* on the coarse clock: when it is worth trying again */
};

enum fm_joined { FM_JOINED, FM_SEGMENT_GONE, FM_NO_LANE };

enum fm_joined fm_join(const struct fm_segment *segment, struct fm_seat *seat, uint64_t deployment);
/* In a child, `is_own` is false: it has neither its parent's locks nor the page that holds them. */
void fm_quit(const struct fm_segment *segment, struct fm_seat *seat, bool is_own);
/* False if the process has lost its locks, which can happen to those of POSIX. */
bool fm_is_seated(const struct fm_segment *segment, const struct fm_seat *seat);
bool fm_lane_is_alive(const struct fm_segment *segment, uint32_t lane);
/* A name for the seat's process that its lane's next owner will not have. Never 0. */
uint32_t fm_owner(const struct fm_seat *seat);
uint32_t fm_lane_of(uint32_t owner);
bool fm_owner_is_alive(const struct fm_segment *segment, uint32_t owner);
uint32_t fm_lanes_used(const struct fm_segment *segment);

static inline struct fm_lane *fm_lane(const struct fm_segment *segment, uint32_t lane)
{
    return (struct fm_lane *)(segment->base + FM_HEADER_BYTES) + lane;
}

/* ---- A lane's list ---- */

struct fm_list_walk {
    fm_atomic64 *word, *end;
    fm_atomic32 *link;
    uint32_t blocks;
    bool is_damaged;
};

struct fm_list_walk fm_walk_list(const struct fm_segment *segment, uint32_t lane);
/* Moves to the next block, of which `word` is then the first. */
bool fm_next_block(const struct fm_segment *segment, struct fm_list_walk *walk);

/* NULL after the last. */
static inline fm_atomic64 *fm_next_word(const struct fm_segment *segment, struct fm_list_walk *walk)
{
    return walk->word < walk->end || fm_next_block(segment, walk) ? walk->word++ : NULL;
}

#define FM_DETAIL_MASK ((UINT64_C(1) << FM_DETAIL_BITS) - 1)

static inline uint64_t fm_list_word(enum fm_doing doing, uint64_t detail, uint32_t offset)
{
    return ((uint64_t)doing << FM_DETAIL_BITS | (detail & FM_DETAIL_MASK)) << FM_LINE_BITS | offset / FM_LINE;
}

static inline enum fm_doing fm_doing(uint64_t word) { return word >> (FM_DETAIL_BITS + FM_LINE_BITS); }
static inline uint64_t fm_detail(uint64_t word) { return word >> FM_LINE_BITS & FM_DETAIL_MASK; }
static inline uint32_t fm_series_in(uint64_t word) { return (uint32_t)word * FM_LINE; }

/* ---- Visits ---- */

/* Begin a visit without a word, and return NULL; or with one, if the list can be made longer. */
fm_atomic64 *fm_visit_slowly(const struct fm_segment *segment, struct fm_seat *seat);

/* No memory that a process can reach during a visit is freed before the visit ends. Visits may
 * overlap in any way. The result is for fm_leave(). */
static inline fm_atomic64 *fm_visit(const struct fm_segment *segment, struct fm_seat *seat)
{
    if (fm_unlikely(!seat->free_count))
        return fm_visit_slowly(segment, seat);
    fm_atomic64 *word = seat->free[--seat->free_count];
    atomic_store(word, fm_list_word(FM_VISITING, seat->sweeps, 0));
    uint32_t sweeps = fm_load(&segment->header->sweeps);
    if (fm_unlikely(sweeps != seat->sweeps))
        atomic_store(word, fm_list_word(FM_VISITING, seat->sweeps = sweeps, 0));
    return word;
}

/* Turn a visit that has a word into something that keeps only one series. */
static inline void fm_now_doing(fm_atomic64 *word, enum fm_doing doing, uint64_t detail, uint32_t series)
{
    if (word)
        atomic_store_explicit(word, fm_list_word(doing, detail, series), memory_order_release);
}

static inline void fm_leave(const struct fm_segment *segment, struct fm_seat *seat, fm_atomic64 *word)
{
    if (fm_unlikely(!word)) {
        fm_add(&fm_lane(segment, seat->lane)->unlisted, (uint32_t)-1);
        return;
    }
    atomic_store_explicit(word, 0, memory_order_release);
    seat->free[seat->free_count++] = word;
}
