/* Which series a call counts under. */
#pragma once

#include "core/segment/index.h"

struct fm_names {
    struct fm_text context, resource, origin, request_code;
    struct fm_text parent; /* the enclosing call's resource; empty at the top */
    bool inbound;
};

/* Make the last resort of every call, in a new segment, while there is certainly room. */
bool fm_series_seed(const struct fm_segment *segment);
/* The series for these names or, past a limit, an overflow series. NULL only in
 * a damaged segment. */
struct fm_series *fm_series_for(const struct fm_segment *segment, struct fm_spares *spares,
                                const struct fm_names *names, bool *overflowed);
bool fm_series_names(const struct fm_segment *segment, struct fm_text key, uint32_t node,
                     struct fm_names *names);
bool fm_node_names(const struct fm_segment *segment, uint32_t node, struct fm_names *names);
void *fm_context_for(const struct fm_segment *segment, struct fm_spares *spares, struct fm_text name);
unsigned fm_code_position(const struct fm_segment *segment, struct fm_spares *spares, fm_atomic64 *table,
                      unsigned positions, struct fm_text code);
/* Leaves short text in `scratch`. False if the position is damaged. */
bool fm_code_text(const struct fm_segment *segment, fm_atomic64 *table, unsigned positions, unsigned position,
                  char scratch[FM_CODE_INLINE], struct fm_text *text);

static inline struct fm_stripe *fm_stripe(const struct fm_segment *segment, struct fm_series *series,
                                          unsigned number)
{
    return (struct fm_stripe *)(series->stripes + number % FM_STRIPES * segment->stripe_bytes);
}

static inline fm_atomic64 *fm_reply_bytes(struct fm_series *series, struct fm_stripe *stripe, unsigned position)
{
    return position < FM_COMMON_CODES ? &stripe->reply_bytes[position] : &series->rare_reply_bytes[position - FM_COMMON_CODES];
}
