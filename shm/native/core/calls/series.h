/* Which series a call counts under. */
#pragma once

#include "core/segment/index.h"

struct fm_names {
    struct fm_text context, resource, origin, request_code;
    struct fm_text parent; /* the enclosing call's resource; empty at the top */
    bool inbound;
};

static inline struct fm_stripe *fm_first_stripe(struct fm_series *series)
{
    return (struct fm_stripe *)series->first_stripe;
}

/* Make the last resort of every call, in a new segment, while there is certainly room. */
bool fm_series_seed(const struct fm_segment *segment);
/* The series or twin for these names or, past a limit, an overflow series; touched. NULL only in a damaged segment. */
struct fm_series *fm_series_for(const struct fm_segment *segment, const struct fm_names *names, uint32_t stamp,
                                bool *overflowed);
/* The remainder for totals from `source`: of the names' series or, if `of_timing`, of a timing that is there. */
struct fm_series *fm_remainder_for(const struct fm_segment *segment, const struct fm_names *names, bool of_timing,
                                   struct fm_source source, uint32_t stamp);
struct fm_series *fm_draft_remainder(const struct fm_segment *segment, struct fm_key key, enum fm_need need);
void *fm_context_for(const struct fm_segment *segment, struct fm_text name, uint32_t stamp);
/* Touch it and its node. False if either is retired. */
bool fm_series_touch(const struct fm_segment *segment, struct fm_series *series, uint32_t stamp);

/* A series, twin or remainder; NULL for anything else. */
struct fm_series *fm_series_at(const struct fm_segment *segment, uint32_t offset);
/* The record of that kind which is this one or among its owners, with its key. */
void *fm_above(const struct fm_segment *segment, void *record, enum fm_kind kind, struct fm_text *key);
/* The context is empty where its node is gone, and the origin for a timing's remainder. False on damage. */
bool fm_series_names(const struct fm_segment *segment, struct fm_series *series, struct fm_names *names);
bool fm_node_names(const struct fm_segment *segment, struct fm_ref node, struct fm_names *names);
