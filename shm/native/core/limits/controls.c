/* Sentinel's stateful controls, each with its whole decision in one word. */
#include "core/limits/controls.h"

#include <math.h>

void fm_state_adopt(struct fm_state *state, uint64_t fingerprint)
{
    /* The fingerprint goes last, so a kill only repeats this; and whoever uses the state has stored
     * it first, so a slower process cannot wipe what a faster one has since counted. */
    for (unsigned i = 0; i < FM_STATE_WORDS; i++) {
        uint64_t seen = fm_load(&state->word[i]);
        if (fm_load(&state->fingerprint) == fingerprint)
            return;
        fm_cas(&state->word[i], &seen, 0);
    }
    atomic_store(&state->fingerprint, fingerprint);
}

/* ---- Warm-up: the last second that was accounted for (32 bits), and the stored tokens (32) ---- */

#define COLD_FACTOR 3

double fm_warm_limit(struct fm_state *state, int64_t now, uint64_t previous_second, double count, double period)
{
    double warning = floor(floor(period * count) / (COLD_FACTOR - 1));
    double most = warning + floor(2 * period * count / (1 + COLD_FACTOR));
    uint64_t second = (uint32_t)(now / FM_SECOND), word = fm_load(&state->word[0]);
    double tokens = (uint32_t)word;
    while (second > word >> 32) {
        if (tokens < warning || (tokens > warning && (double)previous_second < floor(floor(count) / COLD_FACTOR)))
            tokens = floor(tokens + (double)(second - (word >> 32)) * 1000 * count / 1000);
        tokens = fmax(fmin(fmin(tokens, most), UINT32_MAX) - (double)previous_second, 0);
        if (fm_cas(&state->word[0], &word, second << 32 | (uint64_t)tokens))
            break;
        tokens = (uint32_t)word;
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
 * STATUS is the state (2 bits) above either the millisecond from which an open breaker lets a
 * probe through, or the owner of a half-open one's probe. CALLS is the interval's number (16 bits),
 * its bad calls (24) and all its calls (24).
 */

enum { STATUS, CALLS };
#define STATUS_SHIFT 62
#define CALLS_MASK ((UINT64_C(1) << 24) - 1)

static uint64_t status(enum fm_breaker_state state, uint64_t detail)
{
    return (uint64_t)state << STATUS_SHIFT | detail;
}

enum fm_breaker_state fm_breaker_state(struct fm_state *breaker)
{
    return (enum fm_breaker_state)(fm_load(&breaker->word[STATUS]) >> STATUS_SHIFT);
}

bool fm_breaker_admit(const struct fm_segment *segment, struct fm_state *breaker, int64_t now, uint32_t owner,
                      struct fm_claim *claim, int64_t *wait)
{
    uint64_t word = fm_load(&breaker->word[STATUS]), probing = status(FM_BREAKER_HALF_OPEN, owner);
    if (word >> STATUS_SHIFT == FM_BREAKER_CLOSED)
        return true;
    if (word >> STATUS_SHIFT == FM_BREAKER_OPEN) {
        int64_t left_ms = (int64_t)(word & UINT64_MAX >> 21) - now / FM_MILLISECOND;
        if (left_ms > 0) {
            *wait = left_ms * FM_MILLISECOND;
            return false;
        }
    } else if (!fm_may_probe(breaker) || fm_owner_is_alive(segment, (uint32_t)word)) {
        return false;
    }
    if (!fm_cas(&breaker->word[STATUS], &word, probing))
        return word >> STATUS_SHIFT == FM_BREAKER_CLOSED;
    /* A probe that never gives a verdict hands its turn to the next call. */
    *claim = (struct fm_claim){&breaker->word[STATUS], probing, status(FM_BREAKER_OPEN, 0)};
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
    uint64_t word = fm_load(&breaker->word[CALLS]), interval, bad, all;
    int64_t now_ms;
    do {
        now_ms = fm_now(segment) / FM_MILLISECOND; /* after every load, as for a gate */
        interval = (uint16_t)(now_ms / rule->interval_ms);
        uint64_t kept = word >> 48 == interval ? word : 0;
        bool halve = (kept & CALLS_MASK) == CALLS_MASK;
        bad = ((kept >> 24 & CALLS_MASK) >> halve) + is_bad;
        all = ((kept & CALLS_MASK) >> halve) + 1;
    } while (!fm_cas(&breaker->word[CALLS], &word, interval << 48 | (bad & CALLS_MASK) << 24 | all));

    uint64_t seen = fm_load(&breaker->word[STATUS]), open = status(FM_BREAKER_OPEN, (uint64_t)(now_ms + rule->open_ms));
    if (seen >> STATUS_SHIFT == FM_BREAKER_HALF_OPEN) {
        if (!is_bad)
            atomic_store(&breaker->word[CALLS], 0);
        fm_cas(&breaker->word[STATUS], &seen, is_bad ? open : status(FM_BREAKER_CLOSED, 0));
    } else if (seen >> STATUS_SHIFT == FM_BREAKER_CLOSED && should_open(rule, bad, all)) {
        fm_cas(&breaker->word[STATUS], &seen, open);
    }
}

/* ---- Hot parameters: a table of values, where a new one displaces the stalest of its set ---- */

struct value {
    fm_atomic64 hash, used_at, word;
};

/* Sets this wide hardly ever overflow in a table that is half full. */
#define SET 32
#define FEWEST_VALUES 8192
#define SIZES 4 /* room for 4,096 values with a duration of a second, doubling up to 32,768 */

fm_atomic64 *fm_value_word(const struct fm_segment *segment, struct fm_state *table, uint64_t hash, int64_t now,
                           int64_t duration_ms)
{
    unsigned size = 0;
    while (size + 1 < SIZES && 1000 << size < duration_ms)
        size++;
    uint32_t count = FEWEST_VALUES << size, offset = fm_load(&table->blocks[size]);
    if (!offset) {
        uint32_t fresh = fm_allocate(segment, count * sizeof(struct value));
        if (fm_cas(&table->blocks[size], &offset, fresh))
            offset = fresh;
    }
    struct value *values = fm_at(segment, offset, count * sizeof(struct value));
    if (!values)
        return NULL;
    struct value *set = &values[(hash >> 32) % (count / SET) * SET];
    hash |= 1;
    /* A retry needs another process to put a value into this very set. */
    for (int tries = 0; tries < SET; tries++) {
        struct value *stalest = NULL;
        uint64_t its_hash = 0, its_word = 0, its_use = 0;
        for (struct value *value = set; value < set + SET; value++) {
            uint64_t word = fm_load(&value->word), used_at = fm_load(&value->used_at), held = fm_load(&value->hash);
            if (held == hash) {
                atomic_store(&value->used_at, (uint64_t)now);
                return &value->word;
            }
            if (!stalest || used_at < its_use || (its_hash && !held))
                stalest = value, its_hash = held, its_word = word, its_use = used_at;
        }
        /* Wiped first: whoever finds the new value there must not inherit the old one's tokens. */
        if (fm_cas(&stalest->word, &its_word, 0) && fm_cas(&stalest->hash, &its_hash, hash)) {
            atomic_store(&stalest->used_at, (uint64_t)now);
            return &stalest->word;
        }
    }
    return NULL;
}

/* A bucket is a set bit, the millisecond of its last refill (39 bits) and its tokens (24). */
#define REFILL_MASK ((UINT64_C(1) << 39) - 1)
#define MOST_TOKENS ((UINT64_C(1) << 24) - 1)

bool fm_tokens_take(fm_atomic64 *bucket, int64_t now, uint64_t amount, double count, double burst,
                    int64_t duration_ms, int64_t *wait)
{
    double size = fmin(count + burst, MOST_TOKENS), tokens;
    uint64_t word = fm_load(bucket), now_ms = (uint64_t)(now / FM_MILLISECOND) & REFILL_MASK, refilled;
    if ((double)amount > size)
        return false;
    do {
        refilled = word ? word >> 24 & REFILL_MASK : now_ms;
        tokens = word ? (double)(word & MOST_TOKENS) : size;
        uint64_t elapsed = (now_ms - refilled) & REFILL_MASK;
        if (elapsed > REFILL_MASK / 2)
            elapsed = 0; /* refilled by a process with a later clock reading */
        if (elapsed > (uint64_t)duration_ms) {
            tokens = fmin(size, tokens + floor((double)elapsed * count / (double)duration_ms));
            refilled = now_ms;
        } else {
            *wait = (duration_ms - (int64_t)elapsed + 1) * FM_MILLISECOND;
        }
        if (tokens < (double)amount)
            return false;
    } while (!fm_cas(bucket, &word, UINT64_C(1) << 63 | refilled << 24 | ((uint64_t)tokens - amount)));
    return true;
}
