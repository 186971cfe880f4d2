/* Calls that have begun and not finished, as the lanes list them. */
#pragma once

#include "core/calls/series.h"
#include "core/segment/lanes.h"
#include "core/segment/listing.h"

struct fm_unfinished {
    uint64_t word; /* running, abandoned or moving; a dead process's running calls are given as abandoned */
    uint64_t tag;  /* of its series */
    uint32_t killed; /* and that series' count at the same moment */
};

struct fm_lane_state {
    bool alive;
    uint32_t pid, complaints, unlisted;
    uint64_t pid_namespace;
    size_t first, count; /* its part of the calls, until they are sorted */
};

struct fm_flight {
    struct fm_lane_state *lanes;
    uint32_t lane_count;
    struct fm_unfinished *calls;
    size_t count, capacity;
};

/* For a reader, who ends with fm_flight_free() whatever the outcome. */
enum fm_read fm_flight_read(const struct fm_segment *segment, struct fm_flight *flight);
void fm_flight_sort(struct fm_flight *flight);
/* One series' figures, from sorted calls. */
void fm_flight_of(const struct fm_flight *flight, struct fm_series *series, uint64_t *in_flight, uint64_t *abandoned);
void fm_flight_free(struct fm_flight *flight);

/* For the sweeper: touch the series of a lane's running calls, and move its abandoned ones to theirs.
 * False if the lane's process is in a visit that began before the last change of `sweeps`. */
bool fm_settle_lane(const struct fm_segment *segment, uint32_t lane, uint32_t stamp);
/* Finish the move that a killed sweeper began. */
void fm_finish_move(const struct fm_segment *segment);
