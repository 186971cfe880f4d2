/* The shared state behind rules. Like core.h, it knows no Python and waits for nobody.
 *
 * Every decision is one compare-and-swap, so limits hold exactly however many processes
 * race, and a kill leaves nothing half done.
 */
#pragma once

#include "core.h"

/* ---- documents.c: the rules themselves, as opaque bytes ---- */

#define FM_LARGEST_DOCUMENT (512 * 1024)

enum fm_written { FM_WRITTEN, FM_SLOT_TAKEN, FM_NO_ROOM };

/* Replace the document numbered `expected`. With `hold`, keep the new one alive through it. */
enum fm_written fm_document_write(const struct fm_segment *segment, unsigned slot, uint64_t expected,
                                  struct fm_text bytes, struct fm_hold *hold);
/* Keep document `number` alive. False if the slot no longer has it. */
bool fm_document_hold(const struct fm_segment *segment, unsigned slot, uint64_t number, struct fm_hold *hold);
/* The document's number, or 0. The bytes are good only if the number is the same after they are copied. */
uint64_t fm_document_peek(const struct fm_segment *segment, unsigned slot, struct fm_text *bytes);
/* One bit for each document that a live process holds. */
uint64_t fm_documents_held(const struct fm_segment *segment);

/* ---- nodes.c: a node's figures, added up from its series ---- */

/* With no resource, all inbound calls. A NULL context or origin matches any. */
struct fm_node_filter {
    struct fm_text resource, context, origin;
};

struct fm_window fm_node_window(const struct fm_segment *segment, const struct fm_node_filter *node, int64_t now,
                                bool whole_seconds, int buckets);
uint64_t fm_node_in_flight(const struct fm_segment *segment, const struct fm_node_filter *node);

/* ---- gates.c: amounts in this time bucket and the one before ---- */

struct fm_tally {
    uint64_t previous, current;
};

/* A gate's buckets are half seconds, or whole ones. These may move `*now` on. */
struct fm_gate {
    struct fm_state *state;
    bool whole_seconds;
};

struct fm_tally fm_gate_read(const struct fm_segment *segment, struct fm_gate gate, int64_t *now);
/* Add `amount` unless both buckets together would pass `limit`. `*before` is what they held. */
bool fm_gate_take(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, uint64_t amount,
                  double limit, uint64_t *before);
void fm_gate_refund(struct fm_gate gate, int64_t taken_at, uint64_t amount);
void fm_gate_raise(const struct fm_segment *segment, struct fm_gate gate, int64_t *now, struct fm_tally least);

/* ---- permits.c: calls in flight, with their owners ---- */

/* A word that a call has swapped to `held`, and that goes back to `free` when the call ends. */
struct fm_claim {
    fm_atomic64 *word;
    uint64_t held, free;
};

static inline void fm_release(struct fm_claim claim)
{
    if (claim.word)
        fm_swap(claim.word, &claim.held, claim.free);
}

/* Take a permit unless more than `others_allowed` with the same tag are out. The claim
 * has no word if the call is let in without one, for lack of memory. */
bool fm_permit_take(const struct fm_segment *segment, struct fm_state *pool, uint32_t owner, uint32_t tag,
                    double others_allowed, struct fm_claim *claim);
uint64_t fm_permits_out(const struct fm_segment *segment, struct fm_state *pool, uint32_t tag);
/* Free the permits of dead processes, unless that was tried just now. True if any was freed. */
bool fm_permits_heal(const struct fm_segment *segment, struct fm_state *pool);
/* Whether it is time to look for dead owners again. */
bool fm_may_probe(struct fm_state *state);

/* ---- controls.c: warm-up, queueing, circuit breakers and hot parameters ---- */

/* Start again from zero if the state belongs to another rule than the one with this epoch. */
void fm_state_adopt(struct fm_state *state, uint64_t epoch);

double fm_warm_limit(struct fm_state *state, int64_t now, uint64_t previous_second, double count, double period);

/* Take the next turn, `cost` after the last, unless it is more than `longest` away. `*wait` is how far. */
bool fm_queue_join(fm_atomic64 *latest, int64_t now, int64_t cost, int64_t longest, int64_t *wait);

enum fm_breaker_state { FM_CLOSED, FM_OPEN, FM_HALF_OPEN };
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
