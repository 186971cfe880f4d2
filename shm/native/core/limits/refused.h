/* The keys that quotas refuse most. */
#pragma once

#include "core/segment/memory.h"

#define FM_REFUSED_BYTES (FM_REFUSED_KEYS * sizeof(struct fm_refused_key))

/* Within a visit. */
void fm_note_refused(const struct fm_segment *segment, uint32_t rule, uint64_t digest, uint32_t amount, int64_t now);
/* 0 for a place that is empty, or whose key has not been refused for an hour. */
uint32_t fm_refusals_of(const struct fm_segment *segment, struct fm_refused_key *key, struct fm_two pair, int64_t now);
