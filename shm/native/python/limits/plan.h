/* The checks that a series' calls go through. _rules/checks.py says what each op's fields mean. */
#pragma once

#include "python/segment/attachment.h"
#include "python/support/text.h"

#define FM_OPS(X) \
    X(OP_NOTHING) X(OP_REFUSE) X(OP_GATE) X(OP_PERMITS) X(OP_WARM) X(OP_QUEUE) X(OP_SLOW) X(OP_CROWDED) X(OP_BREAKER) \
    X(OP_VALUE_TOKENS) X(OP_VALUE_QUEUE) X(OP_VALUE_PERMITS) X(OP_VALUE_QUOTA) X(OP_QUOTA) X(OP_SLOT)
enum fm_op { FM_OPS(FM_ENUMERATOR) };

/* What a state follows, and so has to catch up with when the rules change. A rule's own follows nothing. */
#define FM_MEASURES(X) \
    X(MEASURE_OWN) X(MEASURE_PASSED) X(MEASURE_PASSED_BY_SECOND) X(MEASURE_FINISHED) X(MEASURE_MILLISECONDS) \
    X(MEASURE_SHORTEST) X(MEASURE_IN_FLIGHT)
enum fm_measure { FM_MEASURES(FM_ENUMERATOR) };

#define FM_MOST_CHECKS 256
#define FM_CHECK_STATES 3
#define FM_CHECK_NUMBERS 5
enum { FM_READS = -1, FM_TAKES = -2 };
#define FM_WARM_LIMIT (-1) /* as a limit: the one that the warm-up check before it gives */

struct fm_check {
    int op;
    int source; /* FM_READS, FM_TAKES, or the earlier check that took from the same state */
    bool whole_seconds, is_dry;
    double limit;
    struct fm_state *state[FM_CHECK_STATES];
    double number[FM_CHECK_NUMBERS];
    uint64_t rule_hash; /* for a hot parameter, whose values each have a state */
    struct {
        struct fm_ref ref;
        uint32_t seconds; /* for which it is needed after a call */
    } kept[FM_CHECK_STATES];
    PyObject *kind, *rule, *states, *helper, *count_refusal; /* borrowed from the plan's source */
};

struct fm_plan {
    PyObject *source;
    int count;
    bool watches_exits;
    bool lacks_room;
    bool is_partial, is_pooled; /* a check is left out, or shares a state with others */
    /* Until then, and while the header's sweeps are these, its states are touched. */
    int64_t fresh_until;
    uint32_t sweeps;
    struct fm_check check[];
};

extern PyMethodDef fm_plan_functions[];
/* `*plan` stays NULL if no rule or slot concerns the key. It is to be freed also after a failure. */
bool fm_plan_compile(Attachment *attachment, const struct fm_call_key *key, PyObject *planner, struct fm_plan **plan);
bool fm_plan_renew(Attachment *attachment, struct fm_plan *plan);
/* Where a call that queued under one plan goes on in the next, which may be NULL. */
int fm_same_point(const struct fm_plan *old, int passed, const struct fm_plan *plan);
/* How many calls of a pool's node are in flight without a permit. */
uint64_t fm_elders(const struct fm_segment *segment, const struct fm_check *check);

/* Within a visit, before running it. False if one of its states has been retired. */
static inline bool fm_plan_touch(Attachment *attachment, struct fm_plan *plan, int64_t now)
{
    return !fm_unlikely(now >= plan->fresh_until || plan->sweeps != attachment->seat.sweeps) ||
           fm_plan_renew(attachment, plan);
}
