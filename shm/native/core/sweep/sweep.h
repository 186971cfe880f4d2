/* Retiring what is idle and freeing its memory, a few steps at a time. Call these outside any visit of your own. */
#pragma once

#include "core/segment/lanes.h"

void fm_sweep_a_little(const struct fm_segment *segment, struct fm_seat *seat);
/* For when room was lacking: go on with the sweeps that are due, for longer than usual. */
void fm_sweep_all(const struct fm_segment *segment, struct fm_seat *seat);

/* Returns whether it was due, and so may have taken time. */
static inline bool fm_sweep_if_due(const struct fm_segment *segment, struct fm_seat *seat, int64_t now)
{
    bool is_due = now >= fm_load(&segment->header->sweep_at);
    if (fm_unlikely(is_due))
        fm_sweep_a_little(segment, seat);
    return is_due;
}
