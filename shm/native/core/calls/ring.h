/* Windows. */
#pragma once

#include "core/calls/series.h"

struct fm_window {
    uint64_t field[FM_FIELDS];
};

/* Call before adding to a total. Returns the time until which it need not be called again. */
int64_t fm_ring_advance(const struct fm_segment *segment, struct fm_series *series, int64_t now);
/* The windows that end at `*now`, which moves on if a writer has overtaken it. */
void fm_ring_windows(const struct fm_segment *segment, struct fm_series *series, int64_t *now,
                     struct fm_window *second, struct fm_window *minute);
/* The last `buckets` half seconds, or whole ones, up to the one that has `now` in it. */
struct fm_window fm_ring_window(const struct fm_segment *segment, struct fm_series *series, int64_t now,
                                bool whole_seconds, int buckets);

/* As far back as the long ring goes, less the position that the next second will take. */
#define FM_PAST_SECONDS (FM_SECOND_CHECKPOINTS - 2)

struct fm_past {
    struct fm_window second[FM_PAST_SECONDS]; /* oldest first; the last is the one before `now` */
    struct fm_window settled;                 /* the totals at the end of that one */
    uint64_t calls_since;
};

void fm_ring_past(const struct fm_segment *segment, struct fm_series *series, int64_t now, struct fm_past *past);
