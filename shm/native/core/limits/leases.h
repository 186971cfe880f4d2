/* This host's part of the budgets that hosts share. */
#pragma once

#include "core/segment/memory.h"

struct fm_leases {
    struct fm_lease_set *sets;
    uint32_t count; /* 0 until the table is made */
};

struct fm_leases fm_leases(const struct fm_segment *segment);
/* Within a visit. */
void fm_leases_make(const struct fm_segment *segment);
/* Without one. */
void fm_leases_make_as_operator(const struct fm_segment *segment);
struct fm_lease *fm_lease_find(const struct fm_segment *segment, uint64_t id);
/* Find it, and bring the budget into play if it is not. NULL if there is no room. */
struct fm_lease *fm_lease_obtain(const struct fm_segment *segment, uint64_t id);
void fm_lease_drop(const struct fm_segment *segment, uint64_t id);

static inline size_t fm_leases_bytes(const struct fm_segment *segment)
{
    return segment->key_heads / (4 * FM_LEASE_WAYS) * sizeof(struct fm_lease_set);
}
