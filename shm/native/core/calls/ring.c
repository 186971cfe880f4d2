/* Sentinel's two windows, kept as checkpoints of the totals.
 *
 * Nothing is ever zeroed. A checkpoint says where the totals stood when its time
 * bucket began, and a window is the totals minus its oldest checkpoint.
 *
 * Every writer whose bucket is newer than `head` writes the checkpoints, then
 * raises `head`, and only then adds. Whichever of them swaps a field first had
 * summed the stripes before any of them added, so a checkpoint holds no call of
 * its own bucket, and a writer killed half-way is covered by the next. A writer
 * whose clock reading is older than `head` just adds, to the newer bucket.
 */
#include "core/calls/ring.h"

#define TOTAL_BITS 40
#define TOTAL_MASK ((UINT64_C(1) << TOTAL_BITS) - 1)
/* 2,000 years of microseconds. Only damage gives more, which history's 64-bit sums could not hold. */
#define SETTLED_MASK ((UINT64_C(1) << 56) - 1)
#define LAP_MASK ((UINT64_C(1) << 23) - 1)
#define WRITTEN (LAP_MASK + 1)

/* Laps wrap. A field up to this far ahead (two hours on the short ring) comes from
 * a writer that overtook a stopped one; any other has been idle for a long time. */
#define LAPS_AHEAD 4096

/* A retry needs a new half second to begin during one series' read. */
#define READ_TRIES 4

static uint64_t stamp(int64_t bucket, unsigned positions)
{
    return WRITTEN | ((uint64_t)bucket / positions & LAP_MASK);
}

static struct fm_window totals(const struct fm_segment *segment, struct fm_series *series)
{
    struct fm_window sum = {{0}};
    uint64_t ticks = 0;
    for (unsigned number = 0; number < FM_STRIPES; number++) {
        struct fm_stripe *stripe = fm_stripe(segment, series, number);
        sum.field[FM_FAILED] += fm_load(&stripe->failed);
        ticks += fm_load(&stripe->ticks);
        for (unsigned code = 0; code < FM_RESPONSE_CODES; code++)
            sum.field[FM_FINISHED] += fm_load(&stripe->finished[code]);
        sum.field[FM_PASSED] += fm_load(&stripe->passed);
    }
    for (unsigned kind = 0; kind < FM_BLOCK_KINDS; kind++)
        sum.field[FM_BLOCKED] += fm_load(&series->blocked[kind]);
    sum.field[FM_MICROSECONDS] = ticks / (1000 / FM_TICK_NS);
    return sum;
}

static void write_checkpoint(const struct fm_segment *segment, struct fm_series *series,
                             struct fm_checkpoint *ring, unsigned positions, int64_t bucket)
{
    fm_atomic64 *fields = ring[(uint64_t)bucket % positions].field;
    uint64_t mine = stamp(bucket, positions), seen[FM_FIELDS];
    for (unsigned i = 0; i < FM_FIELDS; i++)
        seen[i] = fm_load(&fields[i]);
    struct fm_window sum = totals(segment, series);
    for (unsigned i = 0; i < FM_FIELDS; i++) {
        uint64_t next = mine << TOTAL_BITS | (sum.field[i] & TOTAL_MASK);
        /* Only a stopped writer of an older lap can make the swap fail without
         * ending the loop, and each of those writes once. */
        while (!(seen[i] && (((seen[i] >> TOTAL_BITS) - mine) & LAP_MASK) < LAPS_AHEAD) &&
               !fm_cas(&fields[i], &seen[i], next)) {}
    }
}

int64_t fm_ring_advance(const struct fm_segment *segment, struct fm_series *series, int64_t now)
{
    int64_t half = now / FM_HALF_SECOND;
    int64_t head = fm_load(&series->head);
    if (half > head) {
        write_checkpoint(segment, series, series->halves, FM_HALF_CHECKPOINTS, half);
        if (half / 2 > head / 2)
            write_checkpoint(segment, series, series->seconds, FM_SECOND_CHECKPOINTS, half / 2);
        while (head < half && !fm_cas(&series->head, &head, half)) {}
    }
    return (half + 1) * FM_HALF_SECOND;
}

struct sighting {
    unsigned count;
    uint64_t words[FM_SECOND_CHECKPOINTS];
};

static void sight(struct fm_checkpoint *ring, unsigned positions, int64_t last, int64_t length,
                  struct sighting seen[FM_FIELDS])
{
    for (unsigned i = 0; i < FM_FIELDS; i++)
        seen[i].count = 0;
    for (int64_t bucket = last; bucket > last - length && bucket >= 0; bucket--) {
        for (unsigned i = 0; i < FM_FIELDS; i++) {
            uint64_t word = fm_load(&ring[(uint64_t)bucket % positions].field[i]);
            if (word >> TOTAL_BITS == stamp(bucket, positions))
                seen[i].words[seen[i].count++] = word;
        }
    }
}

/* The largest difference, not the oldest bucket's: a stopped writer can fill in an old
 * bucket's checkpoint after a newer one exists. */
static void subtract(const struct fm_window *sum, const struct sighting seen[FM_FIELDS],
                     struct fm_window *window)
{
    for (unsigned i = 0; i < FM_FIELDS; i++) {
        window->field[i] = 0;
        for (unsigned n = 0; n < seen[i].count; n++) {
            uint64_t difference = (sum->field[i] - seen[i].words[n]) & TOTAL_MASK;
            if (difference > window->field[i])
                window->field[i] = difference;
        }
    }
}

void fm_ring_windows(const struct fm_segment *segment, struct fm_series *series, int64_t *now,
                     struct fm_window *second, struct fm_window *minute)
{
    *second = *minute = (struct fm_window){{0}};
    for (int tries = 0; tries < READ_TRIES; tries++) {
        int64_t half = *now / FM_HALF_SECOND;
        if (fm_load(&series->head) / 2 <= half / 2 - 60)
            return;
        /* Checkpoints first: totals read afterwards cannot be smaller. */
        struct sighting halves[FM_FIELDS], seconds[FM_FIELDS];
        sight(series->halves, FM_HALF_CHECKPOINTS, half, 2, halves);
        sight(series->seconds, FM_SECOND_CHECKPOINTS, half / 2, 60, seconds);
        struct fm_window sum = totals(segment, series);
        subtract(&sum, halves, second);
        subtract(&sum, seconds, minute);
        if (fm_load(&series->head) <= half)
            return;
        *now = fm_now(segment);
    }
}

struct fm_window fm_ring_window(const struct fm_segment *segment, struct fm_series *series, int64_t now,
                                bool whole_seconds, int buckets)
{
    struct fm_window window = {{0}};
    int64_t last = now / FM_HALF_SECOND >> whole_seconds;
    if (fm_load(&series->head) >> whole_seconds > last - buckets) {
        struct sighting seen[FM_FIELDS];
        sight(whole_seconds ? series->seconds : series->halves, whole_seconds ? FM_SECOND_CHECKPOINTS : FM_HALF_CHECKPOINTS, last,
              buckets, seen);
        struct fm_window sum = totals(segment, series);
        subtract(&sum, seen, &window);
    }
    return window;
}

static bool second_began_at(struct fm_series *series, int64_t second, unsigned field, uint64_t *word)
{
    *word = fm_load(&series->seconds[(uint64_t)second % FM_SECOND_CHECKPOINTS].field[field]);
    return *word >> TOTAL_BITS == stamp(second, FM_SECOND_CHECKPOINTS);
}

/* The totals when the present second began, in full, though a checkpoint has only their low bits. */
static struct fm_window settled(const struct fm_segment *segment, struct fm_series *series, int64_t present,
                                uint64_t *calls_since)
{
    /* Read before the checkpoints, totals hold nothing of a second that has none; read after, all of one that has. */
    struct fm_window sum = totals(segment, series);
    uint64_t words[FM_FIELDS];
    bool found[FM_FIELDS] = {0}, any = false;
    for (unsigned i = 0; i < FM_FIELDS; i++) {
        for (int64_t second = present + READ_TRIES; second >= present; second--) {
            uint64_t word;
            if (second_began_at(series, second, i, &word)) {
                words[i] = word;
                any = found[i] = true;
            }
        }
    }
    struct fm_window after = any ? totals(segment, series) : sum;
    for (unsigned i = 0; i < FM_FIELDS; i++)
        if (found[i])
            sum.field[i] = after.field[i] - ((after.field[i] - words[i]) & TOTAL_MASK);
    *calls_since = found[FM_FINISHED] ? after.field[FM_FINISHED] - sum.field[FM_FINISHED] : 0;
    return sum;
}

void fm_ring_past(const struct fm_segment *segment, struct fm_series *series, int64_t now, struct fm_past *past)
{
    struct fm_window next = settled(segment, series, now / FM_SECOND, &past->calls_since);
    for (unsigned i = 0; i < FM_FIELDS; i++)
        past->settled.field[i] = next.field[i] & SETTLED_MASK;
    for (int age = 1; age <= FM_PAST_SECONDS; age++) {
        for (unsigned i = 0; i < FM_FIELDS; i++) {
            uint64_t word;
            bool present = second_began_at(series, now / FM_SECOND - age, i, &word);
            uint64_t amount = (next.field[i] - word) & TOTAL_MASK;
            /* A stopped writer can fill in an old checkpoint late, with totals ahead of a newer one's. */
            bool usable = present && amount <= TOTAL_MASK / 2;
            past->second[FM_PAST_SECONDS - age].field[i] = usable ? amount : 0;
            next.field[i] = usable ? word : next.field[i];
        }
    }
}
