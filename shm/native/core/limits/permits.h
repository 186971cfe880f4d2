/* Calls in flight, with their owners. */
#pragma once

#include "core/segment/lanes.h"

/* What a call gives back when it ends: one of the permits that `word` counts for `held`'s owner or,
 * if `free` is set, a word that it has swapped to `held`. */
struct fm_claim {
    fm_atomic64 *word;
    uint64_t held, free;
};

void fm_release(struct fm_claim claim);
/* Within a visit, take a permit unless more than `others_allowed` are out. The claim
 * has no word if the call is let in without one, for lack of memory. */
bool fm_permit_take(const struct fm_segment *segment, struct fm_state *pool, uint32_t owner, double others_allowed,
                    struct fm_claim *claim);
uint64_t fm_permits_out(const struct fm_segment *segment, struct fm_state *pool);
/* Free the permits of dead processes, unless that was tried just now. True if any was freed. */
bool fm_permits_heal(const struct fm_segment *segment, struct fm_state *pool);
/* Whether it is time to look for dead owners again. */
bool fm_may_probe(struct fm_state *state);

/* The most blocks that a sound pool has: a word for every lane, and for each one's dead owner. */
#define FM_MOST_PERMIT_BLOCKS (2 * (FM_MAX_WORKERS + FM_SPARE_LANES) / 7)
