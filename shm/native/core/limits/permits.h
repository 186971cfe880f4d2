/* Calls in flight, with their owners. */
#pragma once

#include "core/segment/lanes.h"

/* A word that a call has swapped to `held`, and that goes back to `free` when the call ends. */
struct fm_claim {
    fm_atomic64 *word;
    uint64_t held, free;
};

static inline void fm_release(struct fm_claim claim)
{
    if (claim.word)
        fm_cas(claim.word, &claim.held, claim.free);
}

/* Take a permit unless more than `others_allowed` with the same tag are out. The claim
 * has no word if the call is let in without one, for lack of memory. */
bool fm_permit_take(const struct fm_segment *segment, struct fm_state *pool, uint32_t owner, uint32_t tag,
                    double others_allowed, struct fm_claim *claim);
uint64_t fm_permits_out(const struct fm_segment *segment, struct fm_state *pool, uint32_t tag);
/* Free the permits of dead processes, unless that was tried just now. True if any was freed. */
bool fm_permits_heal(const struct fm_segment *segment, struct fm_state *pool);
/* Whether it is time to look for dead owners again. */
bool fm_may_probe(struct fm_state *state);
