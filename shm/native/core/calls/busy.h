/* For how long each lane's processes have had a request in hand. Times are in Unix microseconds. */
#pragma once

#include "core/segment/lanes.h"

/* While the lane is busy, its total up to some time is `total` plus that time. */
struct fm_busy {
    int64_t total;
    int64_t known_until; /* 0 while it is idle */
};

/* The lane's own process tells each change. What it was before is taken from the word, which a neighbour may have
 * closed if the process has lost its locks. */
static inline void fm_busy_note(struct fm_lane *lane, bool is, int64_t now)
{
    int64_t known = atomic_load_explicit(&lane->busy_until, memory_order_relaxed);
    int64_t word = atomic_load_explicit(&lane->busy, memory_order_relaxed);
    uint64_t total = (uint64_t)(word >> 1);
    uint64_t until = (uint64_t)(now / 1000 > known ? now / 1000 : known);
    atomic_store_explicit(&lane->busy_until, (int64_t)until, memory_order_release);
    if ((word & 1) != is)
        atomic_store_explicit(&lane->busy, (int64_t)((is ? total - until : total + until) * 2 + is),
                              memory_order_release);
}

struct fm_busy fm_busy_read(const struct fm_segment *segment, uint32_t lane);
/* End the busy time of the lane's last owner. */
void fm_busy_take_over(const struct fm_segment *segment, uint32_t lane);
/* End that of some lanes whose processes were killed. The caller's own is UINT32_MAX if it has none. */
void fm_busy_settle(const struct fm_segment *segment, uint32_t own_lane);
