/* A budget is a sliding window, so no stretch of one period ever has more calls than the limit.
 *
 * The calls that still count lie in a ring of blocks, oldest first. A block has the time of its last call, and its
 * calls expire together. Up to 32 calls a period, a block is one call and the window is exact. Above that a block is
 * a 32nd of the limit, and a call can be refused while up to that many fewer are in the window.
 *
 *           63          37 36    32 31               0
 *   low    | block's size | oldest | calls that count |
 *   high   | the time of the newest                   |
 *
 * A taker first raises the times of the blocks that its calls will lie in, and then commits them with one swap of the
 * pair. Times only rise, so one that loses the swap, is stopped or is killed can only make a block expire later.
 * Expiry is committed by a swap of its own before a block is used again, or its new time would revive its old calls.
 *
 * Times are in milliseconds, rounded up, or in seconds for periods that would not fit a block's 32 bits.
 */
#include "core/limits/budgets.h"
#include "core/segment/listing.h"

#define LONGEST_IN_MILLISECONDS (7 * 86400)
#define POOLS 1024 /* of each limit, for the keys that find no room */

struct window {
    uint32_t calls, oldest, block;
    int64_t newest;
};

static inline struct window unpack(struct fm_two pair)
{
    uint32_t block = (uint32_t)(pair.low >> 37);
    return (struct window){(uint32_t)pair.low, (pair.low >> 32) % FM_BUDGET_BLOCKS, block ? block : 1,
                           (int64_t)(pair.high & INT64_MAX >> 1)};
}

static inline bool commit(struct fm_budget *budget, struct fm_two *pair, struct window window)
{
    struct fm_two next = {(uint64_t)window.block << 37 | (uint64_t)window.oldest << 32 | window.calls,
                          (uint64_t)window.newest};
    return fm_pair_cas(&budget->pair, pair, next) && (*pair = next, true);
}

static inline bool is_unchanged(struct fm_budget *budget, struct fm_two *pair)
{
    struct fm_two before = *pair;
    *pair = fm_pair_load(&budget->pair);
    return pair->low == before.low && pair->high == before.high;
}

/* ---- Times ---- */

static inline bool is_coarse(const struct fm_terms *terms) { return terms->seconds > LONGEST_IN_MILLISECONDS; }
static inline int64_t unit_of(const struct fm_terms *terms) { return is_coarse(terms) ? FM_SECOND : FM_MILLISECOND; }

static inline int64_t rounded_down(const struct fm_terms *terms, int64_t time)
{
    return is_coarse(terms) ? time / FM_SECOND : time / FM_MILLISECOND;
}

static inline int64_t rounded_up(const struct fm_terms *terms, int64_t time)
{
    return rounded_down(terms, time + unit_of(terms) - 1);
}

/* The time of the last call that no longer counts. */
static inline int64_t expired_by(const struct fm_terms *terms, int64_t now)
{
    int64_t start = now - terms->seconds * FM_SECOND;
    return rounded_down(terms, start < terms->void_before ? terms->void_before : start);
}

static inline fm_atomic32 *block_at(struct fm_budget *budget, struct window window, uint32_t position)
{
    return &budget->times[(window.oldest + position) % FM_BUDGET_BLOCKS];
}

/* Of a block that has calls. Those are all within a period of the newest. */
static inline int64_t time_of(struct fm_budget *budget, struct window window, uint32_t position)
{
    int32_t after_newest = (int32_t)(fm_load(block_at(budget, window, position)) - (uint32_t)window.newest);
    return window.newest + (after_newest < 0 ? after_newest : 0);
}

/* What an empty block has left in it can look like any time, but not for long like one that has just passed. */
static inline void raise_time(const struct fm_segment *segment, const struct fm_terms *terms, fm_atomic32 *block,
                              int64_t time)
{
    for (uint32_t seen = fm_load(block), later; (later = seen - (uint32_t)time);)
        if (((int32_t)later > 0 && later <= rounded_up(terms, fm_now(segment)) - time) ||
            fm_cas(block, &seen, (uint32_t)time))
            break;
}

/* ---- The window ---- */

static inline uint32_t blocks_for(uint64_t calls, uint32_t block)
{
    uint64_t blocks = (calls + block - 1) / block;
    return blocks < FM_BUDGET_BLOCKS ? (uint32_t)blocks : FM_BUDGET_BLOCKS;
}

static inline struct window without_expired(struct fm_budget *budget, struct window window, int64_t expired)
{
    if (window.newest <= expired)
        window.calls = 0;
    for (int i = 0; i < FM_BUDGET_BLOCKS && window.calls > window.block && time_of(budget, window, 0) <= expired; i++) {
        window.calls -= window.block;
        window.oldest = (window.oldest + 1) % FM_BUDGET_BLOCKS;
    }
    if (window.calls && window.calls <= window.block && time_of(budget, window, 0) <= expired)
        window.calls = 0;
    window.oldest = window.calls ? window.oldest : 0;
    return window;
}

/* Keep what has been spent when the allowance changes, in blocks of another size. */
FM_NEVER_INLINE struct window regrouped(const struct fm_segment *segment, struct fm_budget *budget,
                                        const struct fm_terms *terms, struct window window, uint32_t block)
{
    int64_t times[FM_BUDGET_BLOCKS];
    uint32_t blocks = blocks_for(window.calls, block);
    for (uint32_t i = 0; i < blocks; i++) {
        uint64_t through = (i + UINT64_C(1)) * block;
        through = through < window.calls ? through : window.calls;
        times[i] = time_of(budget, window, blocks_for(through, window.block) - 1);
    }
    for (uint32_t i = 0; i < blocks; i++)
        raise_time(segment, terms, block_at(budget, window, i), times[i]);
    window.block = block;
    return window;
}

static inline struct fm_spent spent_in(struct fm_budget *budget, struct window window, const struct fm_terms *terms,
                                       uint32_t amount, int64_t now)
{
    if (!window.calls || amount > terms->allowance)
        return (struct fm_spent){window.calls, 0};
    uint64_t wanted = (uint64_t)window.calls + amount;
    int64_t time = time_of(budget, window, 0);
    for (uint32_t i = wanted > terms->allowance ? blocks_for(wanted - terms->allowance, window.block) : 1; --i;)
        if (time_of(budget, window, i) > time)
            time = time_of(budget, window, i);
    uint64_t free_at = (uint64_t)time * (uint64_t)unit_of(terms) + (uint64_t)(terms->seconds * FM_SECOND);
    return (struct fm_spent){window.calls, (int64_t)(free_at & INT64_MAX) - now};
}

bool fm_budget_take(const struct fm_segment *segment, struct fm_budget *budget, const struct fm_terms *terms,
                    uint32_t amount, int64_t now, struct fm_spent *spent)
{
    int64_t expired = expired_by(terms, now), time = rounded_up(terms, now);
    for (struct fm_two pair = fm_pair_load(&budget->pair);;) {
        struct window stored = unpack(pair), window = without_expired(budget, stored, expired);
        if (!amount || (uint64_t)window.calls + amount > terms->allowance) {
            *spent = spent_in(budget, window, terms, amount, now);
            if (is_unchanged(budget, &pair))
                return !amount;
            continue;
        }
        uint32_t block = (terms->allowance + FM_BUDGET_BLOCKS - 1) / FM_BUDGET_BLOCKS;
        if (window.calls != stored.calls || window.oldest != stored.oldest) {
            commit(budget, &pair, window);
        } else if (window.block < block || window.block > (window.calls ? 2 * block : block)) {
            commit(budget, &pair, regrouped(segment, budget, terms, window, block));
        } else {
            window.newest = time > window.newest ? time : window.newest;
            for (uint32_t i = window.calls / window.block; i <= (window.calls + amount - 1) / window.block; i++)
                raise_time(segment, terms, block_at(budget, window, i), window.newest);
            window.calls += amount;
            if (commit(budget, &pair, window)) {
                *spent = spent_in(budget, window, terms, 0, now);
                return true;
            }
        }
    }
}

static void refund(const struct fm_segment *segment, struct fm_budget *budget, const struct fm_terms *terms,
                   uint32_t amount, int64_t taken_at)
{
    int64_t time = rounded_up(terms, taken_at);
    struct fm_two pair = fm_pair_load(&budget->pair);
    struct window window;
    do {
        window = unpack(pair);
        if (time <= expired_by(terms, fm_now(segment)))
            return;
        /* Calls that came since move up into these calls' places, and must keep their own time. */
        for (uint32_t i = blocks_for(window.calls, window.block); i-- && time_of(budget, window, i) >= time;)
            raise_time(segment, terms, block_at(budget, window, i), window.newest);
        window.calls -= amount < window.calls ? amount : window.calls;
    } while (!commit(budget, &pair, window));
}

/* ---- Records ----
 *
 * A stamp keeps a budget only while it is being used. After that it stays for as long as it has calls that count, so
 * that refused calls with made-up keys leave nothing behind.
 */

static inline struct fm_key key_of(const uint64_t *id) { return (struct fm_key){FM_BUDGET, NULL, FM_BYTES_OF(*id)}; }

/* As fm_find(), in half the time. It takes damage for the chain's end, as a reader with no visit must. */
static inline struct fm_budget *find(const struct fm_segment *segment, uint64_t id)
{
    fm_atomic32 *link = fm_budget_chain(segment, id);
    for (uint32_t steps = fm_lines(segment); link && steps; steps--) {
        struct fm_budget *budget = fm_at(segment, fm_load(link), sizeof *budget);
        if (!budget || budget->id == id)
            return budget && budget->record.kind == FM_BUDGET && !fm_is_retired(budget) ? budget : NULL;
        link = &budget->record.next;
    }
    return NULL;
}

static uint64_t pool_of(const struct fm_segment *segment, uint64_t limit_id, uint64_t id)
{
    return ~limit_id + fm_hash(FM_BYTES_OF(id), (uint64_t)segment->settings.clock_offset) % POOLS;
}

/* Dry runs leave half of the room to the rules in force. */
FM_NEVER_INLINE struct fm_budget *new_budget(const struct fm_segment *segment, uint64_t limit_id, uint64_t id,
                                             bool is_dry, uint32_t stamp)
{
    uint32_t count = fm_count_of(segment, FM_BUDGET), most = segment->max_keys >> is_dry;
    if (fm_is_crowded(count, most))
        fm_ask_for_sweep(segment);
    struct fm_budget *budget = fm_obtain(segment, key_of(&id), (struct fm_making){FM_FOR_MANY, stamp},
                                         (int32_t)count < (int32_t)most);
    if (budget)
        return budget;
    uint64_t pool = pool_of(segment, limit_id, id);
    budget = fm_obtain(segment, key_of(&pool), (struct fm_making){FM_FOR_LIMITS, stamp}, true);
    fm_note(segment, budget ? FM_TROUBLE_KEYS_POOLED : FM_TROUBLE_RULE_NOT_ENFORCED, 1);
    return budget;
}

struct fm_budget *fm_budget_for(const struct fm_segment *segment, uint64_t limit_id, const struct fm_terms *terms,
                                bool is_dry, int64_t now)
{
    uint32_t stamp = fm_stamp(segment, now, 1);
    struct fm_budget *budget = find(segment, terms->id);
    uint32_t seen = budget ? fm_load(&budget->record.stamp) : FM_RETIRED;
    bool is_kept = (seen >= stamp && seen < FM_RETIRED) || fm_touch(segment, budget, stamp);
    budget = is_kept ? budget : new_budget(segment, limit_id, terms->id, is_dry, stamp);
    if (budget && fm_load(&budget->seconds) != terms->seconds)
        atomic_store(&budget->seconds, terms->seconds);
    return budget;
}

bool fm_budget_is_idle(const struct fm_segment *segment, uint32_t offset)
{
    struct fm_budget *budget = fm_at(segment, offset, sizeof *budget);
    if (!budget)
        return true;
    struct window window = unpack(fm_pair_load(&budget->pair));
    struct fm_terms terms = {.seconds = fm_load(&budget->seconds)};
    return !window.calls || window.newest <= expired_by(&terms, fm_now(segment));
}

void fm_budget_refund(const struct fm_segment *segment, uint64_t limit_id, const struct fm_terms *terms,
                      uint32_t amount, int64_t taken_at)
{
    struct fm_budget *budget = find(segment, terms->id);
    if (budget || (budget = find(segment, pool_of(segment, limit_id, terms->id))))
        refund(segment, budget, terms, amount, taken_at);
}

void fm_budget_reset(const struct fm_segment *segment, uint64_t id)
{
    struct fm_budget *budget = find(segment, id);
    if (!budget)
        return;
    struct fm_two pair = fm_pair_load(&budget->pair);
    struct window window;
    do {
        window = unpack(pair);
        window.calls = 0;
    } while (!commit(budget, &pair, window));
}

/* A retry needs a call of this very key, or a sweep, within a few nanoseconds. The last reading is near enough. */
#define LOOKS 16

struct fm_spent fm_budget_look(const struct fm_segment *segment, const struct fm_terms *terms, uint32_t amount,
                               int64_t now)
{
    struct fm_spent spent = {0};
    uint32_t sweeps = fm_load(&segment->header->sweeps);
    for (int looks = 0; looks < LOOKS; looks++) {
        struct fm_budget *budget = find(segment, terms->id);
        struct fm_two pair = budget ? fm_pair_load(&budget->pair) : (struct fm_two){0};
        struct window window = budget ? without_expired(budget, unpack(pair), expired_by(terms, now)) : unpack(pair);
        spent = spent_in(budget, window, terms, amount, now);
        if ((!budget || is_unchanged(budget, &pair)) && fm_was_steady(segment, &sweeps))
            break;
    }
    return spent;
}
