/* Sentinel's two windows, kept as checkpoints of the totals.
 *
 * Nothing is ever zeroed. A checkpoint says where the totals stood when its time
 * bucket began, and a window is the totals minus its oldest checkpoint.
 *
 * Every writer whose bucket is newer than `head` writes the checkpoints, then
 * raises `head`, and only then adds. Whichever of them swaps a pair first had
 * summed the stripes before any of them added, so a checkpoint holds no call of
 * its own bucket, and a writer killed half-way is covered by the next. A writer
 * whose clock reading is older than `head` just adds, to the newer bucket.
 *
 * The head's word also leads to the rings, so dropping idle ones and raising the head exclude each other.
 */
#include "core/calls/ring.h"

#define TOTAL_BITS 48
#define TOTAL_MASK ((UINT64_C(1) << TOTAL_BITS) - 1)
/* 2,000 years of microseconds. Only damage gives more, which history's 64-bit sums could not hold. */
#define SETTLED_MASK ((UINT64_C(1) << 56) - 1)
#define LAP_MASK ((UINT32_C(1) << 30) - 1) /* 68 years of the short ring */
#define WRITTEN (LAP_MASK + 1)
#define PAIRS ((FM_FIELDS + 1) / 2)
_Static_assert(FM_MICROSECONDS == 2 * (PAIRS - 1), "the last field has a pair to itself");

/* A retry needs a new half second to begin during one series' read. */
#define READ_TRIES 4

struct ring {
    const struct fm_segment *segment;
    struct fm_rings *rings; /* or NULL */
    bool whole_seconds;
};

static int64_t half_in(uint64_t head) { return (int64_t)(head >> FM_LINE_BITS); }

static struct ring ring_of(const struct fm_segment *segment, uint64_t head, bool whole_seconds)
{
    return (struct ring){segment, fm_at(segment, fm_rings_in(head), sizeof(struct fm_rings)), whole_seconds};
}

static uint32_t lap_of(struct ring ring, int64_t bucket)
{
    return WRITTEN | ((uint64_t)bucket / (ring.whole_seconds ? FM_SECOND_CHECKPOINTS : FM_HALF_CHECKPOINTS) & LAP_MASK);
}

static uint32_t lap_in(struct fm_two pair)
{
    return (uint32_t)(pair.low >> TOTAL_BITS << 16 | pair.high >> TOTAL_BITS);
}

static uint64_t mask_of(unsigned field) { return field == FM_MICROSECONDS ? UINT64_MAX : TOTAL_MASK; }

static struct fm_checkpoint *checkpoint_of(struct ring ring, int64_t bucket, bool make)
{
    if (!ring.rings || !ring.whole_seconds)
        return ring.rings ? &ring.rings->halves[(uint64_t)bucket % FM_HALF_CHECKPOINTS] : NULL;
    unsigned position = (uint64_t)bucket % FM_SECOND_CHECKPOINTS;
    fm_atomic32 *link = &ring.rings->pieces[position / FM_PIECE_CHECKPOINTS];
    size_t size = FM_PIECE_CHECKPOINTS * sizeof(struct fm_checkpoint);
    struct fm_checkpoint *piece =
        make ? fm_block(ring.segment, link, size, FM_FOR_EXTRAS) : fm_at(ring.segment, fm_load(link), size);
    return piece ? &piece[position % FM_PIECE_CHECKPOINTS] : NULL;
}

static bool write_checkpoint(struct ring ring, struct fm_series *series, int64_t bucket)
{
    struct fm_checkpoint *checkpoint = checkpoint_of(ring, bucket, true);
    if (!checkpoint)
        return false;
    uint64_t lap = lap_of(ring, bucket);
    struct fm_two seen[PAIRS];
    for (unsigned i = 0; i < PAIRS; i++)
        seen[i] = fm_pair_load(&checkpoint->pair[i]);
    struct fm_window sum = fm_sums(ring.segment, series);
    for (unsigned i = 0; i < PAIRS; i++) {
        uint64_t first = sum.field[2 * i], second = i < PAIRS - 1 ? sum.field[2 * i + 1] : first >> TOTAL_BITS;
        struct fm_two next = {lap >> 16 << TOTAL_BITS | (first & TOTAL_MASK),
                              lap << TOTAL_BITS | (second & TOTAL_MASK)};
        /* Only a stopped writer of an older lap can make the swap fail without
         * ending the loop, and each of those writes once. */
        while (!(seen[i].low && ((lap_in(seen[i]) - lap) & LAP_MASK) <= LAP_MASK / 2) &&
               !fm_pair_cas(&checkpoint->pair[i], &seen[i], next)) {}
    }
    return true;
}

void fm_ring_advance(const struct fm_segment *segment, struct fm_series *series, int64_t now)
{
    int64_t half = now / FM_HALF_SECOND;
    uint32_t fresh = 0;
    bool written = true;
    /* A swap fails only if another writer has got further, or the rings were dropped. */
    for (uint64_t head = fm_load(&series->head); half > half_in(head);) {
        if (!fm_rings_in(head) && (fresh = fm_allocate(segment, sizeof(struct fm_rings), FM_FOR_EXTRAS))) {
            if (!fm_cas(&series->head, &head, fm_head(half_in(head), fresh)))
                continue;
            head = fm_head(half_in(head), fresh);
        }
        written = write_checkpoint(ring_of(segment, head, false), series, half) &&
                  (half / 2 == half_in(head) / 2 || write_checkpoint(ring_of(segment, head, true), series, half / 2));
        if (fm_cas(&series->head, &head, fm_head(half, fm_rings_in(head))))
            break;
    }
    if (!written)
        fm_note(segment, FM_TROUBLE_WINDOWS_MISSING, 1);
}

/* Whether the piece that begins with this second has a checkpoint of that lap. */
static bool is_in_use(struct ring ring, int64_t first)
{
    for (int64_t second = first; second < first + FM_PIECE_CHECKPOINTS; second++) {
        struct fm_checkpoint *checkpoint = checkpoint_of(ring, second, false);
        if (checkpoint && lap_in(fm_pair_load(&checkpoint->pair[0])) == lap_of(ring, second))
            return true;
    }
    return false;
}

void fm_ring_trim(const struct fm_segment *segment, struct fm_series *series)
{
    uint64_t head = fm_load(&series->head);
    struct ring ring = ring_of(segment, head, true);
    int64_t second = ring.rings ? fm_now(segment) / FM_SECOND : 0;
    if (second < FM_SECOND_CHECKPOINTS)
        return;
    if (half_in(head) / 2 < second - FM_SECOND_CHECKPOINTS) {
        fm_cas(&series->head, &head, fm_head(half_in(head), 0));
        return;
    }
    /* Writers may be at the present piece, the last or the next. A sweeper that is stopped here for longer
     * than that costs one series the checkpoints of one piece, and no total. */
    int64_t present = second - second % FM_PIECE_CHECKPOINTS;
    for (int age = 2 * FM_PIECE_CHECKPOINTS; age < FM_SECOND_CHECKPOINTS - FM_PIECE_CHECKPOINTS;
         age += FM_PIECE_CHECKPOINTS) {
        fm_atomic32 *link = &ring.rings->pieces[(present - age) % FM_SECOND_CHECKPOINTS / FM_PIECE_CHECKPOINTS];
        if (fm_load(link) && !is_in_use(ring, present - age))
            atomic_store(link, 0);
    }
}

/* A checkpoint as it was read. Its writer may have been killed between two pairs. */
struct sighting {
    bool has[FM_FIELDS];
    uint64_t field[FM_FIELDS];
};

static struct sighting sight(struct ring ring, int64_t bucket)
{
    struct sighting seen = {0};
    struct fm_checkpoint *checkpoint = bucket >= 0 ? checkpoint_of(ring, bucket, false) : NULL;
    for (unsigned i = 0; checkpoint && i < PAIRS; i++) {
        struct fm_two pair = fm_pair_load(&checkpoint->pair[i]);
        seen.has[2 * i] = lap_in(pair) == lap_of(ring, bucket);
        seen.field[2 * i] = pair.low & TOTAL_MASK;
        if (i < PAIRS - 1) {
            seen.has[2 * i + 1] = seen.has[2 * i];
            seen.field[2 * i + 1] = pair.high & TOTAL_MASK;
        } else {
            seen.field[2 * i] |= pair.high << TOTAL_BITS;
        }
    }
    return seen;
}

/* The largest difference, not the oldest bucket's: a stopped writer can fill in an old
 * bucket's checkpoint after a newer one exists. */
static struct fm_window subtract(const struct fm_window *sum, const struct sighting *seen, int count)
{
    struct fm_window window = {{0}};
    for (int n = 0; n < count; n++) {
        for (unsigned i = 0; i < FM_FIELDS; i++) {
            uint64_t difference = (sum->field[i] - seen[n].field[i]) & mask_of(i);
            if (seen[n].has[i] && difference > window.field[i])
                window.field[i] = difference;
        }
    }
    return window;
}

void fm_ring_windows(const struct fm_segment *segment, struct fm_series *series, int64_t *now,
                     struct fm_window *second, struct fm_window *minute)
{
    *second = *minute = (struct fm_window){{0}};
    for (int tries = 0; tries < READ_TRIES; tries++) {
        int64_t half = *now / FM_HALF_SECOND;
        uint64_t head = fm_load(&series->head);
        if (half_in(head) / 2 <= half / 2 - 60)
            return;
        /* Checkpoints first: totals read afterwards cannot be smaller. */
        struct sighting halves[2], seconds[60];
        struct ring short_ring = ring_of(segment, head, false), long_ring = ring_of(segment, head, true);
        for (int age = 0; age < 2; age++)
            halves[age] = sight(short_ring, half - age);
        for (int age = 0; age < 60; age++)
            seconds[age] = sight(long_ring, half / 2 - age);
        struct fm_window sum = fm_sums(segment, series);
        *second = subtract(&sum, halves, 2);
        *minute = subtract(&sum, seconds, 60);
        if (half_in(fm_load(&series->head)) <= half)
            return;
        *now = fm_now(segment);
    }
}

struct fm_window fm_ring_window(const struct fm_segment *segment, struct fm_series *series, int64_t now,
                                bool whole_seconds, int buckets)
{
    int64_t last = now / FM_HALF_SECOND >> whole_seconds;
    uint64_t head = fm_load(&series->head);
    if (half_in(head) >> whole_seconds <= last - buckets)
        return (struct fm_window){{0}};
    struct sighting seen[FM_SECOND_CHECKPOINTS];
    struct ring ring = ring_of(segment, head, whole_seconds);
    for (int age = 0; age < buckets; age++)
        seen[age] = sight(ring, last - age);
    struct fm_window sum = fm_sums(segment, series);
    return subtract(&sum, seen, buckets);
}

/* The totals when the present second began, in full, though a checkpoint has only their low bits. */
static struct fm_window settled(const struct fm_segment *segment, struct fm_series *series, int64_t present,
                                uint64_t *calls_since)
{
    /* Read before the checkpoints, totals hold nothing of a second that has none; read after, all of one that has. */
    struct fm_window sum = fm_sums(segment, series);
    struct ring ring = ring_of(segment, fm_load(&series->head), true);
    struct sighting first = {0};
    bool any = false;
    for (int64_t second = present + READ_TRIES; second >= present; second--) {
        struct sighting seen = sight(ring, second);
        for (unsigned i = 0; i < FM_FIELDS; i++) {
            if (seen.has[i]) {
                first.field[i] = seen.field[i];
                any = first.has[i] = true;
            }
        }
    }
    struct fm_window after = any ? fm_sums(segment, series) : sum;
    for (unsigned i = 0; i < FM_FIELDS; i++)
        if (first.has[i])
            sum.field[i] = after.field[i] - ((after.field[i] - first.field[i]) & mask_of(i));
    *calls_since = first.has[FM_FINISHED] ? after.field[FM_FINISHED] - sum.field[FM_FINISHED] : 0;
    return sum;
}

void fm_ring_past(const struct fm_segment *segment, struct fm_series *series, int64_t now, struct fm_past *past)
{
    struct fm_window next = settled(segment, series, now / FM_SECOND, &past->calls_since);
    struct ring ring = ring_of(segment, fm_load(&series->head), true);
    for (unsigned i = 0; i < FM_FIELDS; i++)
        past->settled.field[i] = next.field[i] & SETTLED_MASK;
    for (int age = 1; age <= FM_PAST_SECONDS; age++) {
        struct sighting seen = sight(ring, now / FM_SECOND - age);
        for (unsigned i = 0; i < FM_FIELDS; i++) {
            uint64_t amount = (next.field[i] - seen.field[i]) & mask_of(i);
            /* A stopped writer can fill in an old checkpoint late, with totals ahead of a newer one's. */
            bool usable = seen.has[i] && amount <= (mask_of(i) & SETTLED_MASK) / 2;
            past->second[FM_PAST_SECONDS - age].field[i] = usable ? amount : 0;
            next.field[i] = usable ? seen.field[i] : next.field[i];
        }
    }
}
