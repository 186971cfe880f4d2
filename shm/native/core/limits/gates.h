/* Amounts in this time bucket and the one before. */
#pragma once

#include "core/segment/segment.h"

struct fm_tally {
    uint64_t previous, current;
};

/* A gate's buckets are half seconds, or whole ones. These may move `*now` on. */
struct fm_gate {
    struct fm_state *state;
    bool whole_seconds;
};

struct fm_tally fm_gate_read(const struct fm_segment *segment, struct fm_gate gate, int64_t *now);
/* Add `amount` unless both buckets together would pass `limit`. `*before` is what they held. */
bool fm_gate_take(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, uint64_t amount,
                  double limit, uint64_t *before);
void fm_gate_refund(struct fm_gate gate, int64_t taken_at, uint64_t amount);
void fm_gate_raise(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, struct fm_tally least);
