/* A table of sets, in which a new key takes the place of the one with the fewest refusals. So a flood of keys that
 * are each refused once displaces only its like, and a count can be too low but never too high.
 */
#include "core/limits/refused.h"

#define SET 16
#define FORGET_AFTER 3600

uint32_t fm_refusals_of(const struct fm_segment *segment, struct fm_refused_key *key, struct fm_two pair, int64_t now)
{
    return (uint64_t)fm_load(&key->stamp) + FORGET_AFTER > fm_stamp(segment, now, 0) ? (uint32_t)pair.low : 0;
}

void fm_note_refused(const struct fm_segment *segment, uint32_t rule, uint64_t digest, uint32_t amount, int64_t now)
{
    struct fm_refused_key *keys = fm_block(segment, &segment->header->refused_keys, FM_REFUSED_BYTES, FM_FOR_LIMITS);
    struct fm_refused_key *set = keys ? &keys[(digest ^ rule) % (FM_REFUSED_KEYS / SET) * SET] : NULL;
    /* A retry needs another process to note a refusal in the very place that was chosen. */
    for (int tries = 0; set && tries < SET; tries++) {
        struct fm_refused_key *chosen = NULL;
        struct fm_two held = {0};
        uint64_t fewest = UINT64_MAX, count = amount;
        for (struct fm_refused_key *key = set; key < set + SET; key++) {
            struct fm_two pair = fm_pair_load(&key->pair);
            uint32_t refusals = fm_refusals_of(segment, key, pair, now);
            bool is_ours = pair.high == digest && pair.low >> 32 == rule;
            if (is_ours || refusals < fewest)
                chosen = key, held = pair, fewest = refusals;
            if (is_ours) {
                count += refusals;
                break;
            }
        }
        struct fm_two next = {(uint64_t)rule << 32 | (count < UINT32_MAX ? count : UINT32_MAX), digest};
        if (fm_pair_cas(&chosen->pair, &held, next)) {
            atomic_store(&chosen->stamp, fm_stamp(segment, now, 0));
            return;
        }
    }
}
