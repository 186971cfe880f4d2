/* Live processes and their calls in flight. */
#pragma once

#include "core/segment/locks.h"

#define FM_NO_LANE UINT32_MAX

struct fm_seat {
    uint32_t lane;
    uint64_t owner_count;
    struct fm_hold hold;
};

struct fm_lane_state {
    bool alive;
    uint32_t pid;
    uint64_t pid_namespace;
    uint64_t in_flight;
};

/* False if the segment is being discarded, or has been. */
bool fm_join(const struct fm_segment *segment, struct fm_seat *seat);
/* This seat's word for a series, or NULL if there is no room for it. */
fm_atomic64 *fm_flight_word(const struct fm_segment *segment, const struct fm_seat *seat,
                            uint32_t ordinal);
/* Add a lane's calls to two arrays of lane_blocks * FM_BLOCK_SERIES counts.
 * `scratch` is a third of that length. False if the lane is damaged. */
bool fm_lane_read(const struct fm_segment *segment, uint32_t lane, struct fm_lane_state *state,
                  uint64_t *in_flight, uint64_t *abandoned, uint64_t *scratch);
/* The lane's list of running calls. NULL for the shared lane, or if there was no room for one. */
fm_atomic64 *fm_lane_list(const struct fm_segment *segment, uint32_t lane);
bool fm_lane_is_alive(const struct fm_segment *segment, uint32_t lane);
uint64_t fm_series_in_flight(const struct fm_segment *segment, uint32_t ordinal);
/* A name for the seat's process that its lane's next owner will not have. */
uint32_t fm_owner(const struct fm_seat *seat);
bool fm_owner_is_alive(const struct fm_segment *segment, uint32_t owner);
/* False if a block's offset is impossible. */
bool fm_lane_is_sound(const struct fm_segment *segment, uint32_t lane);
