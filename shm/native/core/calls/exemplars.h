/* The latest traced call in each of a series' classic buckets. */
#pragma once

#include "core/calls/totals.h"

#define FM_TRACE_BYTES 24 /* the trace's id, and then the span's */

struct fm_traced_call {
    unsigned char trace[FM_TRACE_BYTES];
    int64_t elapsed, ended;
};

static inline uint32_t fm_exemplars_bytes(const struct fm_segment *segment)
{
    return fm_round_up((segment->settings.bound_count + 1) * sizeof(struct fm_exemplar), FM_LINE);
}

/* Within a visit. It is dropped if room is short. */
void fm_exemplar_write(const struct fm_segment *segment, struct fm_series *series, unsigned bucket,
                       const struct fm_traced_call *call);
/* False if there is none. */
bool fm_exemplar_read(const struct fm_segment *segment, struct fm_series *series, unsigned bucket,
                      struct fm_traced_call *call);
