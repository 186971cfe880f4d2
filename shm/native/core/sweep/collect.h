/* Telling the lines that are in use from those that nothing leads to. */
#pragma once

#include "core/segment/index.h"

/* Unlink a chain's retired records and spare the others' lines. Returns how many it met. */
uint32_t fm_collect(const struct fm_segment *segment, fm_atomic32 *head);
/* Spare what the header and the lanes lead to. */
void fm_spare_roots(const struct fm_segment *segment);

static inline fm_atomic64 *fm_doomed(const struct fm_segment *segment)
{
    return (fm_atomic64 *)(segment->base + segment->doomed_at);
}
