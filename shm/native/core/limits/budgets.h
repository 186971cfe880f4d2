/* What one key has spent of one limit of a quota. */
#pragma once

#include "core/segment/index.h"

/* One key's budget, as it stands for one call. */
struct fm_terms {
    uint64_t id; /* of the limit and the key, and the same on every host */
    uint32_t allowance, seconds;
    int64_t void_before; /* calls that are older no longer count */
};

struct fm_spent {
    uint32_t calls;
    int64_t free_in; /* until the amount fits, if it does not now; otherwise until more does. 0 for never */
};

/* Within a visit. Past the capacity a key gets a budget that others share, or none. Both are noted as trouble. */
struct fm_budget *fm_budget_for(const struct fm_segment *segment, uint64_t limit_id, const struct fm_terms *terms,
                                bool is_dry, int64_t now);
bool fm_budget_take(const struct fm_segment *segment, struct fm_budget *budget, const struct fm_terms *terms,
                    uint32_t amount, int64_t now, struct fm_spent *spent);
void fm_budget_refund(const struct fm_segment *segment, uint64_t limit_id, const struct fm_terms *terms,
                      uint32_t amount, int64_t taken_at);
/* Whether the one at that offset has no calls that count. */
bool fm_budget_is_idle(const struct fm_segment *segment, uint32_t offset);
void fm_budget_reset(const struct fm_segment *segment, uint64_t id);
/* Writes nothing, and needs no visit. */
struct fm_spent fm_budget_look(const struct fm_segment *segment, const struct fm_terms *terms, uint32_t amount,
                               int64_t now);
