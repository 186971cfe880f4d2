/* Warm-up, queueing, circuit breakers and hot parameters. */
#pragma once

#include "core/limits/permits.h"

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
bool fm_breaker_is_probing(const struct fm_segment *segment, struct fm_state *breaker);
/* The Unix millisecond from which it lets a probe through; 0 if it is closed. */
int64_t fm_breaker_open_until(struct fm_state *breaker);
/* Open it, unless it has been used. */
void fm_breaker_inherit(struct fm_state *breaker, int64_t open_until_ms);
/* A probe gets a claim. A refusal sets `*wait` if it is known. */
bool fm_breaker_admit(const struct fm_segment *segment, struct fm_state *breaker, int64_t now, uint32_t owner,
                      struct fm_claim *claim, int64_t *wait);
void fm_breaker_observe(const struct fm_segment *segment, struct fm_state *breaker,
                        const struct fm_breaker_rule *rule, bool bad);

bool fm_tokens_take(fm_pair *bucket, int64_t now, uint64_t amount, double count, double burst, int64_t duration_ms,
                    int64_t *wait);
