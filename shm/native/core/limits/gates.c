/* A sliding window in one pair of words, so that checking a rate and counting the call are one step.
 *
 *           63               48 47                  0
 *   low    | bucket, low bits  | this bucket         |
 *   high   | bucket, high bits | the previous        |
 *
 * Amounts stop at 281 trillion a bucket, and the bucket's number wraps after 68 years.
 */
#include "core/limits/gates.h"

#define AMOUNT_BITS 48
#define LARGEST ((UINT64_C(1) << AMOUNT_BITS) - 1)

static inline uint32_t bucket_at(struct fm_gate gate, int64_t time)
{
    return (uint32_t)(time / FM_HALF_SECOND >> gate.whole_seconds);
}

static inline uint32_t bucket_in(struct fm_two pair)
{
    return (uint32_t)(pair.high >> AMOUNT_BITS << 16 | pair.low >> AMOUNT_BITS);
}

static inline struct fm_two pack(uint64_t bucket, struct fm_tally tally)
{
    return (struct fm_two){bucket << AMOUNT_BITS | (tally.current < LARGEST ? tally.current : LARGEST),
                           bucket >> 16 << AMOUNT_BITS | (tally.previous < LARGEST ? tally.previous : LARGEST)};
}

static inline struct fm_tally unpack(struct fm_two pair)
{
    return (struct fm_tally){pair.high & LARGEST, pair.low & LARGEST};
}

/* The tally of a pair that was just loaded. If its bucket is not the caller's, the clock is read
 * again: a caller with an old reading would take a newer bucket for an ancient one, and empty it. */
static inline struct fm_tally tally_now(const struct fm_segment *segment, struct fm_gate gate, struct fm_two pair,
                                        int64_t *now)
{
    struct fm_tally tally = unpack(pair);
    if (fm_unlikely(bucket_in(pair) != bucket_at(gate, *now))) {
        uint32_t age = bucket_at(gate, *now = fm_now(segment)) - bucket_in(pair);
        if (age)
            return (struct fm_tally){age == 1 ? tally.current : 0, 0};
    }
    return tally;
}

struct fm_tally fm_gate_read(const struct fm_segment *segment, struct fm_gate gate, int64_t *now)
{
    return tally_now(segment, gate, fm_pair_load(&gate.state->pair), now);
}

bool fm_gate_take(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, uint64_t amount,
                  double limit, uint64_t *before)
{
    struct fm_two pair = fm_pair_load(&gate.state->pair);
    struct fm_tally tally;
    do {
        tally = tally_now(segment, gate, pair, now);
        *before = tally.previous + tally.current;
        if (!((double)(int64_t)(*before + amount) <= limit))
            return false;
        tally.current += amount;
    } while (!fm_pair_cas(&gate.state->pair, &pair, pack(bucket_at(gate, *now), tally)));
    return true;
}

void fm_gate_refund(struct fm_gate gate, int64_t taken_at, uint64_t amount)
{
    struct fm_two pair = fm_pair_load(&gate.state->pair);
    struct fm_tally tally;
    do {
        uint32_t age = bucket_in(pair) - bucket_at(gate, taken_at);
        if (age > 1)
            return;
        tally = unpack(pair);
        uint64_t *share = age ? &tally.previous : &tally.current;
        *share -= amount < *share ? amount : *share;
    } while (!fm_pair_cas(&gate.state->pair, &pair, pack(bucket_in(pair), tally)));
}

void fm_gate_raise(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, struct fm_tally least)
{
    uint32_t bucket = bucket_at(gate, *now);
    struct fm_two pair = fm_pair_load(&gate.state->pair);
    struct fm_tally tally;
    do {
        tally = tally_now(segment, gate, pair, now);
        for (; bucket != bucket_at(gate, *now) && (least.previous || least.current); bucket++)
            least = (struct fm_tally){least.current, 0};
        if (tally.previous >= least.previous && tally.current >= least.current)
            return;
        tally.previous = tally.previous > least.previous ? tally.previous : least.previous;
        tally.current = tally.current > least.current ? tally.current : least.current;
    } while (!fm_pair_cas(&gate.state->pair, &pair, pack(bucket_at(gate, *now), tally)));
}
