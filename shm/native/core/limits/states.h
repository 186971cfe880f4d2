/* The records in which rules remember things. All of this is for within a visit. */
#pragma once

#include "core/segment/index.h"

struct fm_state_name {
    uint64_t salt, fingerprint;
    struct fm_text resource;
};

/* Where callers can make any number of states, they get a share of the room, and NULL past it. */
struct fm_state *fm_state_for(const struct fm_segment *segment, struct fm_state_name name, unsigned flags,
                              uint32_t needed_until, bool can_be_flooded);
/* False if the record's key is not a state's. */
bool fm_state_name(struct fm_text key, struct fm_state_name *name);
/* Whether a call that is running holds a claim on it. */
bool fm_state_is_claimed(const struct fm_segment *segment, struct fm_state *state);

/* One value of one rule's hot parameter. */
struct fm_value {
    uint64_t rule, value;
};

/* Its words. If it has to make do with a place that it may lose, or has none, that is noted as trouble. */
fm_pair *fm_value_pair(const struct fm_segment *segment, struct fm_value value, uint32_t needed_until, int64_t now);
struct fm_state *fm_value_pool(const struct fm_segment *segment, struct fm_value value, uint32_t needed_until);
