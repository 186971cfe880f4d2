/* Taking memory, and asking for more to be freed. */
#pragma once

#include "core/segment/segment.h"

/* From the most needed to the least. Each leaves some of the segment to those before it. */
enum fm_need {
    FM_FOR_THE_OPERATOR,
    FM_FOR_LIMITS,
    FM_FOR_FOLDING, /* the fine buckets of a sweep's remainders, which let go of at least as much */
    FM_FOR_TOTALS,
    FM_FOR_MANY, /* totals of which there are many already, and which may be a flood */
    FM_FOR_EXTRAS,
};

/* Zeroed lines, or 0. They are freed by the first sweep that finds nothing leading to them,
 * so the caller must publish them within the same visit. */
uint32_t fm_allocate(const struct fm_segment *segment, size_t size, enum fm_need need);
/* The block that `*link` leads to. If there is none, a zeroed one is put there, or NULL returned. */
void *fm_block(const struct fm_segment *segment, fm_atomic32 *link, size_t size, enum fm_need need);
/* How many lines there are for a need. */
uint32_t fm_lines_for(const struct fm_segment *segment, enum fm_need need);
/* Ask for a sweep that frees what nobody can miss. */
void fm_ask_for_sweep(const struct fm_segment *segment);
/* Ask for one that also retires what has gone idle. */
void fm_ask_for_room(const struct fm_segment *segment, enum fm_wanted wanted);
/* From when a sweep may serve these wants. */
int64_t fm_retiring_due(const struct fm_segment *segment, unsigned wanted);
/* Whether `count` is below `limit`. Room is asked for well before it is not. */
bool fm_has_room(const struct fm_segment *segment, uint32_t count, uint32_t limit, enum fm_wanted wanted);

/* Signed, since kills can leave a count a little below zero. */
static inline bool fm_is_crowded(uint32_t count, uint32_t limit) { return (int32_t)count >= (int32_t)(limit / 4 * 3); }

static inline fm_atomic64 *fm_used(const struct fm_segment *segment)
{
    return (fm_atomic64 *)(segment->base + segment->used_at);
}

static inline uint64_t fm_run_of(unsigned lines) { return lines < 64 ? (UINT64_C(1) << lines) - 1 : UINT64_MAX; }
