/* Concurrency limits. A permit is a word that holds its owner's name, so a dead process's
 * permits can be found and freed; a shared counter would leak them for good.
 *
 * A caller swaps itself into the lowest free word and then counts the permits that are
 * out, backing off if they are too many. Of two that race, at least one sees the other.
 * Untagged callers use only the words below their limit, so in steady use none backs off.
 */
#include "core/limits/permits.h"

#define FIRST_BLOCK 8
#define CAPACITY (FIRST_BLOCK * ((1u << FM_STATE_BLOCKS) - 1))

/* Two that race for the last permit of a tag can both back off. */
#define TRIES 8
#define PROBE_EVERY (100 * FM_MILLISECOND)

enum { WORDS_IN_USE };

/* Blocks double in size, so a small limit takes one cache line. */
static fm_atomic64 *block_of(const struct fm_segment *segment, struct fm_state *pool, unsigned block, bool make)
{
    uint32_t bytes = (FIRST_BLOCK << block) * sizeof(uint64_t), offset = fm_load(&pool->blocks[block]);
    if (!offset && make) {
        uint32_t fresh = fm_allocate(segment, bytes);
        if (fm_cas(&pool->blocks[block], &offset, fresh))
            offset = fresh;
    }
    return fm_at(segment, offset, bytes);
}

struct cursor {
    uint32_t number, left, next_block;
    fm_atomic64 *word;
};

static inline bool advance(const struct fm_segment *segment, struct fm_state *pool, struct cursor *at, uint64_t end,
                           bool make)
{
    if (at->number >= end || at->number >= CAPACITY)
        return false;
    if (at->left) {
        at->word++;
    } else {
        at->left = FIRST_BLOCK << at->next_block;
        at->word = block_of(segment, pool, at->next_block++, make);
    }
    at->left--;
    at->number++;
    return at->word;
}

uint64_t fm_permits_out(const struct fm_segment *segment, struct fm_state *pool, uint32_t tag)
{
    uint64_t count = 0, end = fm_load(&pool->word[WORDS_IN_USE]);
    for (struct cursor at = {0}; advance(segment, pool, &at, end, false);) {
        uint64_t word = fm_load(at.word);
        count += word && word >> 32 == tag;
    }
    return count;
}

bool fm_may_probe(struct fm_state *state)
{
    /* Not the segment's clock: processes die in real time, also while a test holds that one still. */
    struct timespec clock;
    clock_gettime(CLOCK_REALTIME, &clock);
    uint64_t turn = (uint64_t)(clock.tv_sec * FM_SECOND + clock.tv_nsec) / PROBE_EVERY;
    uint64_t last = fm_load(&state->probed);
    return last != turn && fm_cas(&state->probed, &last, turn);
}

bool fm_permits_heal(const struct fm_segment *segment, struct fm_state *pool)
{
    if (!fm_may_probe(pool))
        return false;
    bool freed = false;
    uint32_t alive[64] = {0}; /* spares a system call for every permit */
    uint64_t end = fm_load(&pool->word[WORDS_IN_USE]);
    for (struct cursor at = {0}; advance(segment, pool, &at, end, false);) {
        uint64_t word = fm_load(at.word);
        uint32_t owner = (uint32_t)word;
        if (!word || (owner && alive[owner % 64] == owner))
            continue;
        if (fm_owner_is_alive(segment, owner))
            alive[owner % 64] = owner;
        else
            freed |= fm_cas(at.word, &word, 0);
    }
    return freed;
}

enum attempt { TAKEN, FULL, NO_MEMORY };

static enum attempt occupy(const struct fm_segment *segment, struct fm_state *pool, uint64_t end,
                           struct fm_claim *claim)
{
    struct cursor at = {0};
    while (advance(segment, pool, &at, end, true)) {
        uint64_t in_use = fm_load(&pool->word[WORDS_IN_USE]), empty = 0;
        /* Before the swap, so that counting and healing reach every word that was ever taken. */
        while (in_use < at.number && !fm_cas(&pool->word[WORDS_IN_USE], &in_use, at.number)) {}
        if (!fm_load(at.word) && fm_cas(at.word, &empty, claim->held)) {
            claim->word = at.word;
            return TAKEN;
        }
    }
    return at.word && at.number >= end ? FULL : NO_MEMORY;
}

bool fm_permit_take(const struct fm_segment *segment, struct fm_state *pool, uint32_t owner, uint32_t tag,
                    double others_allowed, struct fm_claim *claim)
{
    *claim = (struct fm_claim){.held = (uint64_t)tag << 32 | owner};
    if (!(others_allowed >= 0))
        return false;
    bool unlimited = others_allowed >= CAPACITY;
    uint64_t most = unlimited ? UINT64_MAX : (uint64_t)others_allowed + 1;
    for (int tries = 0; tries < TRIES; tries++) {
        bool looks_full = (tag || tries) && fm_permits_out(segment, pool, tag) >= most;
        enum attempt attempt = looks_full ? FULL : occupy(segment, pool, tag ? UINT64_MAX : most, claim);
        if (attempt == NO_MEMORY || (attempt == TAKEN && (unlimited || fm_permits_out(segment, pool, tag) <= most)))
            return true;
        fm_release(*claim);
        claim->word = NULL;
        if (attempt == FULL && !fm_permits_heal(segment, pool))
            return false;
    }
    return false;
}
