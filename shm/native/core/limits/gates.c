/* A sliding window in one word, so that checking a rate and counting the call are one step.
 *
 *   63     52 51            26 25             0
 *   +--------+----------------+----------------+
 *   | bucket |  the previous  |  this bucket   |
 *   +--------+----------------+----------------+
 *
 * Amounts stop at 67 million a bucket. The bucket's number wraps after half an hour, so a
 * second word keeps it in full, to tell a gate that has been idle for that long.
 */
#include "core/limits/gates.h"

#define AMOUNT_BITS 26
#define LARGEST ((UINT64_C(1) << AMOUNT_BITS) - 1)
#define BUCKET_MASK UINT64_C(0xfff)

enum { WINDOW, FULL_BUCKET };

static inline int64_t bucket_at(struct fm_gate gate, int64_t time)
{
    return time / FM_HALF_SECOND >> gate.whole_seconds;
}

static inline uint64_t age(uint64_t word, int64_t bucket)
{
    return ((uint64_t)bucket - (word >> 2 * AMOUNT_BITS)) & BUCKET_MASK;
}

static inline uint64_t pack(int64_t bucket, struct fm_tally tally)
{
    return (uint64_t)bucket << 2 * AMOUNT_BITS | (tally.previous < LARGEST ? tally.previous : LARGEST) << AMOUNT_BITS |
           (tally.current < LARGEST ? tally.current : LARGEST);
}

static inline struct fm_tally unpack(uint64_t word)
{
    return (struct fm_tally){word >> AMOUNT_BITS & LARGEST, word & LARGEST};
}

/* The tally of a word that was just loaded. If its bucket is not the caller's, the clock is read
 * again: a caller with an old reading would take a newer bucket for an ancient one, and empty it. */
static inline struct fm_tally tally_now(const struct fm_segment *segment, struct fm_gate gate, uint64_t word,
                                        int64_t *now)
{
    if (fm_unlikely(age(word, bucket_at(gate, *now))))
        *now = fm_now(segment);
    int64_t bucket = bucket_at(gate, *now);
    struct fm_tally tally = unpack(word);
    if (age(word, bucket) > 1 || (uint64_t)bucket > fm_load(&gate.state->word[FULL_BUCKET]) + BUCKET_MASK / 2)
        return (struct fm_tally){0, 0};
    return age(word, bucket) ? (struct fm_tally){tally.current, 0} : tally;
}

static inline bool store(struct fm_gate gate, uint64_t *seen, int64_t now, struct fm_tally tally)
{
    int64_t bucket = bucket_at(gate, now);
    if (fm_unlikely(fm_load(&gate.state->word[FULL_BUCKET]) < (uint64_t)bucket))
        atomic_store(&gate.state->word[FULL_BUCKET], (uint64_t)bucket);
    return fm_cas(&gate.state->word[WINDOW], seen, pack(bucket, tally));
}

struct fm_tally fm_gate_read(const struct fm_segment *segment, struct fm_gate gate, int64_t *now)
{
    return tally_now(segment, gate, fm_load(&gate.state->word[WINDOW]), now);
}

bool fm_gate_take(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, uint64_t amount,
                  double limit, uint64_t *before)
{
    uint64_t word = fm_load(&gate.state->word[WINDOW]);
    struct fm_tally tally;
    do {
        tally = tally_now(segment, gate, word, now);
        *before = tally.previous + tally.current;
        if (!((double)(int64_t)(*before + amount) <= limit))
            return false;
        tally.current += amount;
    } while (!store(gate, &word, *now, tally));
    return true;
}

void fm_gate_refund(struct fm_gate gate, int64_t taken_at, uint64_t amount)
{
    int64_t bucket = bucket_at(gate, taken_at);
    uint64_t word = fm_load(&gate.state->word[WINDOW]);
    for (;;) {
        struct fm_tally tally = unpack(word);
        uint64_t *share = !age(word, bucket) ? &tally.current : !age(word, bucket + 1) ? &tally.previous : NULL;
        if (!share)
            return;
        *share -= amount < *share ? amount : *share;
        if (fm_cas(&gate.state->word[WINDOW], &word, pack((int64_t)(word >> 2 * AMOUNT_BITS), tally)))
            return;
    }
}

void fm_gate_raise(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, struct fm_tally least)
{
    int64_t bucket = bucket_at(gate, *now);
    uint64_t word = fm_load(&gate.state->word[WINDOW]);
    struct fm_tally tally;
    do {
        tally = tally_now(segment, gate, word, now);
        for (; bucket < bucket_at(gate, *now) && (least.previous || least.current); bucket++)
            least = (struct fm_tally){least.current, 0};
        if (tally.previous >= least.previous && tally.current >= least.current)
            return;
        tally.previous = tally.previous > least.previous ? tally.previous : least.previous;
        tally.current = tally.current > least.current ? tally.current : least.current;
    } while (!store(gate, &word, *now, tally));
}
