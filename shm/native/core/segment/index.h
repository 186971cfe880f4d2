/* Records by key. */
#pragma once

#include "core/segment/segment.h"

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
