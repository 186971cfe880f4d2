/* Windows. */
#pragma once

#include "core/calls/totals.h"

/* The Unix second of the series' latest event; 0 if there was none. */
static inline int64_t fm_last_second(struct fm_series *series)
{
    return (int64_t)(fm_load(&series->head) >> FM_LINE_BITS) / 2;
}

static inline uint32_t fm_rings_in(uint64_t head) { return (uint32_t)head * FM_LINE; }

static inline uint64_t fm_head(int64_t half, uint32_t rings)
{
    return (uint64_t)half << FM_LINE_BITS | rings / FM_LINE;
}

/* Call within a visit, once in each half second in which anything is added to a total, and before that. */
void fm_ring_advance(const struct fm_segment *segment, struct fm_series *series, int64_t now);
/* For the sweeper: let go of the rings, or of those pieces, that have nothing left to tell. */
void fm_ring_trim(const struct fm_segment *segment, struct fm_series *series);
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
