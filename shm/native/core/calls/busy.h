/* For how long each lane's processes have had a request in hand. Times are in Unix microseconds. */
#pragma once

#include "core/segment/lanes.h"

/* While the lane is busy, its total up to some time is `total` plus that time. */
struct fm_busy {
    int64_t total;
    int64_t known_until; /* 0 while it is idle */
};

/* The lane's own process tells each change. While it stays busy, `was` and `is` are both true. */
static inline void fm_busy_note(struct fm_lane *lane, bool was, bool is, int64_t now)
{
    int64_t known = atomic_load_explicit(&lane->busy_until, memory_order_relaxed);
    uint64_t total = (uint64_t)(atomic_load_explicit(&lane->busy, memory_order_relaxed) >> 1);
    uint64_t until = (uint64_t)(now / 1000 > known ? now / 1000 : known);
    atomic_store_explicit(&lane->busy_until, (int64_t)until, memory_order_release);
    if (was != is)
        atomic_store_explicit(&lane->busy, (int64_t)((is ? total - until : total + until) * 2 + is),
                              memory_order_release);
}

struct fm_busy fm_busy_read(const struct fm_segment *segment, uint32_t lane);
/* End the busy time of some lanes whose processes were killed, and of the seat's if it is new. */
void fm_busy_settle(const struct fm_segment *segment, const struct fm_seat *seat, bool is_new);
