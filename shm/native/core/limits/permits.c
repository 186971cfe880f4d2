/* Concurrency limits. Each process counts its permits in a word that has its name, so a dead
 * process's permits can be found and freed; a shared counter would leak them for good.
 *
 *   63            32 31             0
 *   |     owner     |    permits     |      A word with no permits is anybody's to take.
 *
 * A caller adds to its word and then sums them all, backing off if that is too many. Of two that race,
 * at least one sees the other. The first two words are the state's pair, and blocks follow on need.
 */
#include "core/limits/permits.h"
#include "core/segment/memory.h"

/* Two that race for the last permit can both back off. */
#define TRIES 8
#define PROBE_EVERY (100 * FM_MILLISECOND)

struct walk {
    fm_atomic64 *word, *end;
    fm_atomic32 *link;
    unsigned blocks;
};

static inline struct walk start(struct fm_state *pool)
{
    fm_atomic64 *words = (fm_atomic64 *)&pool->pair;
    return (struct walk){words, words + 2, &pool->more, 0};
}

static inline fm_atomic64 *next(const struct fm_segment *segment, struct walk *walk, bool make)
{
    if (walk->word == walk->end) {
        struct fm_permit_block *block = NULL;
        if (walk->blocks++ < FM_MOST_PERMIT_BLOCKS)
            block = make ? fm_block(segment, walk->link, sizeof *block, FM_FOR_LIMITS)
                         : fm_at(segment, fm_load(walk->link), sizeof *block);
        if (!block)
            return NULL;
        *walk = (struct walk){block->words, (&block->words)[1], &block->more, walk->blocks};
    }
    return walk->word++;
}

uint64_t fm_permits_out(const struct fm_segment *segment, struct fm_state *pool)
{
    uint64_t count = 0;
    struct walk walk = start(pool);
    for (fm_atomic64 *word; (word = next(segment, &walk, false));)
        count += (uint32_t)fm_load(word);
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

static bool free_the_dead(const struct fm_segment *segment, struct fm_state *pool)
{
    bool freed = false;
    struct walk walk = start(pool);
    for (fm_atomic64 *word; (word = next(segment, &walk, false));) {
        uint64_t seen = fm_load(word);
        if ((uint32_t)seen && !fm_owner_is_alive(segment, (uint32_t)(seen >> 32)))
            freed |= fm_cas(word, &seen, 0);
    }
    return freed;
}

bool fm_permits_heal(const struct fm_segment *segment, struct fm_state *pool)
{
    return fm_may_probe(pool) && free_the_dead(segment, pool);
}

static inline bool add_to(fm_atomic64 *word, uint64_t name, bool if_free)
{
    uint64_t seen = fm_load(word);
    return (seen >> 32 == name >> 32 || (if_free && !(uint32_t)seen)) && fm_cas(word, &seen, name + (uint32_t)seen + 1);
}

static fm_atomic64 *add_one(const struct fm_segment *segment, struct fm_state *pool, uint64_t name)
{
    /* Its own word; else a free one; else one in a new block, unless the dead can make room. */
    for (int round = 0; round < 3; round++) {
        struct walk walk = start(pool);
        for (fm_atomic64 *word; (word = next(segment, &walk, round == 2));)
            if (add_to(word, name, round))
                return word;
        if (round == 1)
            free_the_dead(segment, pool);
    }
    return NULL;
}

void fm_release(struct fm_claim claim)
{
    if (claim.word && claim.free) {
        fm_cas(claim.word, &claim.held, claim.free);
    } else if (claim.word) {
        uint64_t seen = fm_load(claim.word);
        while (seen >> 32 == claim.held >> 32 && (uint32_t)seen && !fm_cas(claim.word, &seen, seen - 1)) {}
    }
}

bool fm_permit_take(const struct fm_segment *segment, struct fm_state *pool, uint32_t owner, double others_allowed,
                    struct fm_claim *claim)
{
    *claim = (struct fm_claim){.held = (uint64_t)owner << 32};
    for (int tries = 0; tries < TRIES && others_allowed >= 0; tries++) {
        if ((double)fm_permits_out(segment, pool) > others_allowed) {
            if (!fm_permits_heal(segment, pool))
                break;
        } else if (!(claim->word = add_one(segment, pool, claim->held)) ||
                   (double)fm_permits_out(segment, pool) - 1 <= others_allowed) {
            return true;
        }
        fm_release(*claim);
        claim->word = NULL;
    }
    return false;
}
