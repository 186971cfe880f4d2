/* Sentinel's stateful controls, each with its whole decision in one swap. */
#include "core/limits/controls.h"

#include <math.h>

#define MOST_TOKENS 0x1p63

/* ---- Warm-up: the stored tokens, and above them the last second that was accounted for ---- */

#define COLD_FACTOR 3

double fm_warm_limit(struct fm_state *state, int64_t now, uint64_t previous_second, double count, double period)
{
    double warning = floor(floor(period * count) / (COLD_FACTOR - 1));
    double most = warning + floor(2 * period * count / (1 + COLD_FACTOR));
    uint64_t second = (uint64_t)(now / FM_SECOND);
    struct fm_two pair = fm_pair_load(&state->pair);
    double tokens = (double)pair.low;
    while (second > pair.high) {
        if (tokens < warning || (tokens > warning && (double)previous_second < floor(floor(count) / COLD_FACTOR)))
            tokens = floor(tokens + (double)(second - pair.high) * 1000 * count / 1000);
        tokens = fmax(fmin(fmin(tokens, most), MOST_TOKENS) - (double)previous_second, 0);
        if (fm_pair_cas(&state->pair, &pair, (struct fm_two){(uint64_t)tokens, second}))
            break;
        tokens = (double)pair.low;
    }
    if (tokens < warning || most == warning)
        return count;
    double slope = (COLD_FACTOR - 1) / count / (most - warning);
    return nextafter(1 / ((tokens - warning) * slope + 1 / count), INFINITY);
}

/* ---- Queueing: the time of the last turn ---- */

bool fm_queue_join(fm_atomic64 *latest, int64_t now, int64_t cost, int64_t longest, int64_t *wait)
{
    uint64_t last = fm_load(latest);
    do {
        int64_t turn = (int64_t)(last & (INT64_MAX >> 1)) + cost;
        *wait = last && turn > now ? turn - now : 0;
        if (*wait && *wait > longest)
            return false;
    } while (!fm_cas(latest, &last, (uint64_t)(now + *wait)));
    return true;
}

/* ---- Circuit breakers ----
 *
 * The word has the state (2 bits) above either the millisecond from which an open breaker lets a
 * probe through, or the owner of a half-open one's probe. The pair has an interval's bad calls
 * (32 bits) and all its calls (32), and above them that interval's number.
 */

#define STATUS_SHIFT 62
#define UNTIL_MASK (UINT64_MAX >> 21)

static uint64_t status(enum fm_breaker_state state, uint64_t detail)
{
    return (uint64_t)state << STATUS_SHIFT | detail;
}

enum fm_breaker_state fm_breaker_state(struct fm_state *breaker)
{
    return (enum fm_breaker_state)(fm_load(&breaker->word) >> STATUS_SHIFT);
}

bool fm_breaker_is_probing(const struct fm_segment *segment, struct fm_state *breaker)
{
    uint64_t word = fm_load(&breaker->word);
    return word >> STATUS_SHIFT == FM_BREAKER_HALF_OPEN && fm_owner_is_alive(segment, (uint32_t)word);
}

int64_t fm_breaker_open_until(struct fm_state *breaker)
{
    uint64_t word = fm_load(&breaker->word), state = word >> STATUS_SHIFT;
    return state == FM_BREAKER_OPEN && word & UNTIL_MASK ? (int64_t)(word & UNTIL_MASK) : state != FM_BREAKER_CLOSED;
}

void fm_breaker_inherit(struct fm_state *breaker, int64_t open_until_ms)
{
    uint64_t closed = status(FM_BREAKER_CLOSED, 0);
    if (!fm_pair_load(&breaker->pair).high)
        fm_cas(&breaker->word, &closed, status(FM_BREAKER_OPEN, (uint64_t)open_until_ms & UNTIL_MASK));
}

bool fm_breaker_admit(const struct fm_segment *segment, struct fm_state *breaker, int64_t now, uint32_t owner,
                      struct fm_claim *claim, int64_t *wait)
{
    uint64_t word = fm_load(&breaker->word), probing = status(FM_BREAKER_HALF_OPEN, owner);
    if (word >> STATUS_SHIFT == FM_BREAKER_CLOSED)
        return true;
    if (word >> STATUS_SHIFT == FM_BREAKER_OPEN) {
        int64_t left_ms = (int64_t)(word & UNTIL_MASK) - now / FM_MILLISECOND;
        if (left_ms > 0) {
            *wait = left_ms * FM_MILLISECOND;
            return false;
        }
    } else if (!fm_may_probe(breaker) || fm_owner_is_alive(segment, (uint32_t)word)) {
        return false;
    }
    if (!fm_cas(&breaker->word, &word, probing))
        return word >> STATUS_SHIFT == FM_BREAKER_CLOSED;
    /* A probe that never gives a verdict hands its turn to the next call. */
    *claim = (struct fm_claim){&breaker->word, probing, status(FM_BREAKER_OPEN, 0)};
    return true;
}

static bool should_open(const struct fm_breaker_rule *rule, uint64_t bad, uint64_t all)
{
    double ratio = (double)bad / (double)all;
    if (all < rule->least_calls)
        return false;
    if (rule->grade == FM_ERROR_COUNT)
        return (double)bad > rule->threshold;
    return ratio > rule->threshold || (rule->grade == FM_SLOW_RATIO && bad == all && rule->threshold == 1);
}

void fm_breaker_observe(const struct fm_segment *segment, struct fm_state *breaker,
                        const struct fm_breaker_rule *rule, bool is_bad)
{
    struct fm_two pair = fm_pair_load(&breaker->pair), next;
    uint64_t bad, all;
    int64_t now_ms;
    do {
        now_ms = fm_now(segment) / FM_MILLISECOND; /* after every load, as for a gate */
        next.high = (uint64_t)(now_ms / rule->interval_ms) + 1;
        uint64_t kept = pair.high == next.high ? pair.low : 0;
        bool halve = (uint32_t)kept == UINT32_MAX;
        bad = (kept >> 32 >> halve) + is_bad;
        all = ((uint32_t)kept >> halve) + UINT64_C(1);
        next.low = bad << 32 | all;
    } while (!fm_pair_cas(&breaker->pair, &pair, next));

    uint64_t seen = fm_load(&breaker->word), open = status(FM_BREAKER_OPEN, (uint64_t)(now_ms + rule->open_ms));
    if (seen >> STATUS_SHIFT == FM_BREAKER_HALF_OPEN) {
        if (!is_bad)
            atomic_store(&breaker->pair.low, 0);
        fm_cas(&breaker->word, &seen, is_bad ? open : status(FM_BREAKER_CLOSED, 0));
    } else if (seen >> STATUS_SHIFT == FM_BREAKER_CLOSED && should_open(rule, bad, all)) {
        fm_cas(&breaker->word, &seen, open);
    }
}

/* ---- A hot parameter's bucket: its tokens, and above them the millisecond of its last refill, or 0 if new ---- */

bool fm_tokens_take(fm_pair *bucket, int64_t now, uint64_t amount, double count, double burst, int64_t duration_ms,
                    int64_t *wait)
{
    double size = fmin(count + burst, MOST_TOKENS);
    uint64_t now_ms = (uint64_t)(now / FM_MILLISECOND);
    struct fm_two pair = fm_pair_load(bucket), next;
    if ((double)amount > size)
        return false;
    do {
        next = pair.high ? pair : (struct fm_two){(uint64_t)size, now_ms};
        /* It may have been refilled by a process with a later clock reading. */
        uint64_t elapsed = now_ms > next.high ? now_ms - next.high : 0;
        if (elapsed > (uint64_t)duration_ms) {
            double tokens = (double)next.low + floor((double)elapsed * count / (double)duration_ms);
            next = (struct fm_two){(uint64_t)fmin(size, tokens), now_ms};
        } else {
            *wait = (duration_ms - (int64_t)elapsed + 1) * FM_MILLISECOND;
        }
        if (next.low < amount)
            return false;
        next.low -= amount;
    } while (!fm_pair_cas(bucket, &pair, next));
    return true;
}
