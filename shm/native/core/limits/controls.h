/* Warm-up, queueing, circuit breakers and hot parameters. */
#pragma once

#include "core/limits/permits.h"

/* Start again from zero if the state belongs to another rule than the one with this fingerprint. */
void fm_state_adopt(struct fm_state *state, uint64_t fingerprint);

double fm_warm_limit(struct fm_state *state, int64_t now, uint64_t previous_second, double count, double period);

/* Take the next turn, `cost` after the last, unless it is more than `longest` away. `*wait` is how far. */
bool fm_queue_join(fm_atomic64 *latest, int64_t now, int64_t cost, int64_t longest, int64_t *wait);

#define FM_BREAKER_STATES(X) X(BREAKER_CLOSED) X(BREAKER_OPEN) X(BREAKER_HALF_OPEN)
enum fm_breaker_state { FM_BREAKER_STATES(FM_ENUMERATOR) };
enum fm_breaker_grade { FM_SLOW_RATIO, FM_ERROR_RATIO, FM_ERROR_COUNT };

struct fm_breaker_rule {
    enum fm_breaker_grade grade;
    double threshold;
    int64_t open_ms, interval_ms;
    uint64_t least_calls;
};

enum fm_breaker_state fm_breaker_state(struct fm_state *breaker);
/* A probe gets a claim. A refusal sets `*wait` if it is known. */
bool fm_breaker_admit(const struct fm_segment *segment, struct fm_state *breaker, int64_t now, uint32_t owner,
                      struct fm_claim *claim, int64_t *wait);
void fm_breaker_observe(const struct fm_segment *segment, struct fm_state *breaker,
                        const struct fm_breaker_rule *rule, bool bad);

/* The word for one value of a hot parameter, or NULL for lack of memory. */
fm_atomic64 *fm_value_word(const struct fm_segment *segment, struct fm_state *table, uint64_t hash, int64_t now,
                           int64_t duration_ms);
bool fm_tokens_take(fm_atomic64 *bucket, int64_t now, uint64_t amount, double count, double burst,
                    int64_t duration_ms, int64_t *wait);
