/* A table's records, for a reader that cannot write and so cannot visit. */
#pragma once

#include "core/segment/index.h"

enum fm_standing {
    FM_GONE,
    FM_LEAVING, /* retired, and its durations are not yet in its timing's remainder */
    FM_SHOWN,
};

struct fm_listed {
    uint64_t tag, owner_tag;
    uint32_t offset;
    uint16_t kind;
    uint8_t standing, has_owner;
};

struct fm_listing {
    struct fm_listed *records; /* oldest first */
    size_t count, capacity;
    uint32_t published, used_since;
};

enum fm_read { FM_READ, FM_READ_DAMAGE, FM_READ_NO_MEMORY };

/* Those with a stamp from `used_since` on. The caller frees `records`, whatever the outcome. */
enum fm_read fm_list(const struct fm_segment *segment, enum fm_table table, uint32_t used_since,
                     struct fm_listing *listing);
const struct fm_listed *fm_listed_with(const struct fm_listing *listing, uint64_t tag);

/* Whether what was read since `sweeps` was loaded came from memory that had not been freed. If not, loads it again. */
static inline bool fm_was_steady(const struct fm_segment *segment, uint32_t *sweeps)
{
    atomic_thread_fence(memory_order_acquire);
    uint32_t before = *sweeps;
    return (*sweeps = fm_load(&segment->header->sweeps)) == before;
}

/* Whether the listed records still add up as they did. */
static inline bool fm_listing_holds(const struct fm_segment *segment, const struct fm_listing *listing)
{
    atomic_thread_fence(memory_order_acquire);
    return fm_load(&segment->header->sweep.published) == listing->published;
}

/* The record with its key, or NULL if it has been unlinked since. */
static inline void *fm_listed_record(const struct fm_segment *segment, const struct fm_listed *listed,
                                     struct fm_text *key)
{
    return fm_follow(segment, (struct fm_ref){listed->offset, (uint32_t)listed->tag}, listed->kind, key);
}
