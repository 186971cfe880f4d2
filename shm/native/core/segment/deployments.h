/* Which deployments live. _segment/deployment.py says what one is, and makes its number.
 *
 * A later deployment has a higher number. A double holds the number exactly, and its lowest bit is no part of it.
 */
#pragma once

#include "core/segment/lanes.h"

/* That bit, in a lane: the process is one that the deployment's first has started. */
#define FM_IS_WORKER UINT64_C(1)

static inline uint64_t fm_deployment(uint64_t marked) { return marked & ~FM_IS_WORKER; }

static inline void fm_note_deployment(fm_atomic64 *newest, uint64_t deployment)
{
    for (uint64_t seen = fm_load(newest); seen < deployment && !fm_cas(newest, &seen, deployment);) {}
}

static inline bool fm_deployment_is_alive(const struct fm_segment *segment, uint64_t deployment)
{
    for (uint32_t lane = 0; deployment && lane < fm_lanes_used(segment); lane++)
        if (fm_deployment(fm_load(&fm_lane(segment, lane)->deployment)) == deployment &&
            fm_lane_is_alive(segment, lane))
            return true;
    return false;
}

static inline bool fm_deployment_is_serving(const struct fm_segment *segment, uint64_t deployment)
{
    for (uint32_t lane = 0; deployment && lane < fm_lanes_used(segment); lane++)
        if (fm_load(&fm_lane(segment, lane)->deployment) == (deployment | FM_IS_WORKER) &&
            fm_lane_is_alive(segment, lane))
            return true;
    return false;
}

/* In the order of standing() in _segment/deployment.py. 0 if it is dead. */
static inline uint64_t fm_deployment_standing(const struct fm_segment *segment, uint64_t deployment)
{
    return fm_deployment_is_serving(segment, deployment) ? UINT64_MAX - deployment
           : fm_deployment_is_alive(segment, deployment) ? UINT64_MAX / 2 - deployment
                                                         : 0;
}
