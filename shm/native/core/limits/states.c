/* A state is stamped with the last second in which it differs from a fresh one, and the next
 * sweep after that frees it. So its memory follows the rules, callers and values of the moment.
 */
#include "core/limits/states.h"
#include "core/limits/controls.h"

#define LEAST_STATES 1000
#define VALUES_SHARE 4 /* of the segment's lines */

/* Sets this wide hardly ever overflow in a table that is half full. */
#define SET 32

struct fm_state *fm_state_for(const struct fm_segment *segment, struct fm_state_name name, unsigned flags,
                              uint32_t needed_until, bool can_be_flooded)
{
    char bytes[2 * sizeof(uint64_t) + FM_NAME_BYTES];
    memcpy(bytes, &name.salt, sizeof name.salt);
    memcpy(bytes + sizeof name.salt, &name.fingerprint, sizeof name.fingerprint);
    memcpy(bytes + 2 * sizeof(uint64_t), name.resource.bytes, name.resource.length);
    struct fm_key key = {FM_STATE, NULL, {bytes, 2 * sizeof(uint64_t) + name.resource.length}};
    struct fm_making making = {can_be_flooded ? FM_FOR_MANY : FM_FOR_LIMITS, needed_until, (uint16_t)flags, 0};
    struct fm_state *state = fm_obtain(segment, key, making, false);
    if (state)
        return state;
    uint32_t count = fm_count_of(segment, FM_STATE), most = (LEAST_STATES + segment->settings.max_series) / 4 * 3;
    if (fm_is_crowded(count, most))
        fm_ask_for_sweep(segment);
    return fm_obtain(segment, key, making, !can_be_flooded || (int32_t)count < (int32_t)most);
}

bool fm_state_name(struct fm_text key, struct fm_state_name *name)
{
    if (key.length < 2 * sizeof(uint64_t))
        return false;
    memcpy(&name->salt, key.bytes, sizeof name->salt);
    memcpy(&name->fingerprint, key.bytes + sizeof name->salt, sizeof name->fingerprint);
    name->resource = (struct fm_text){key.bytes + 2 * sizeof(uint64_t), key.length - 2 * sizeof(uint64_t)};
    return true;
}

bool fm_state_is_claimed(const struct fm_segment *segment, struct fm_state *state)
{
    if (state->record.flags & FM_IS_BREAKER)
        return fm_breaker_is_probing(segment, state);
    if (!(state->record.flags & FM_IS_POOL) || !fm_permits_out(segment, state))
        return false;
    fm_permits_heal(segment, state);
    return fm_permits_out(segment, state);
}

static void *value_record(const struct fm_segment *segment, enum fm_kind kind, struct fm_value value, unsigned flags,
                          uint32_t needed_until)
{
    uint32_t lines = fm_count_of(segment, FM_PARAMETER) + 2 * fm_count_of(segment, FM_VALUE_POOL);
    uint32_t most = fm_lines(segment) / VALUES_SHARE;
    if (fm_is_crowded(lines, most))
        fm_ask_for_sweep(segment);
    return fm_obtain(segment, (struct fm_key){kind, NULL, FM_BYTES_OF(value)},
                     (struct fm_making){FM_FOR_MANY, needed_until, (uint16_t)flags, 0}, (int32_t)lines < (int32_t)most);
}

static fm_pair *spare_pair(const struct fm_segment *segment, uint64_t hash, int64_t now)
{
    struct fm_spare_value *values =
        fm_block(segment, &segment->header->spare_values, FM_SPARE_VALUES * sizeof *values, FM_FOR_LIMITS);
    struct fm_spare_value *set = values ? &values[(hash >> 32) % (FM_SPARE_VALUES / SET) * SET] : NULL;
    hash |= 1;
    /* A retry needs another process to put a value into this very set. */
    for (int tries = 0; set && tries < SET; tries++) {
        struct fm_spare_value *stalest = NULL;
        struct fm_two its_pair = {0};
        uint64_t its_hash = 0, its_use = 0;
        for (struct fm_spare_value *value = set; value < set + SET; value++) {
            struct fm_two pair = fm_pair_load(&value->pair);
            uint64_t used_at = fm_load(&value->used_at), held = fm_load(&value->hash);
            if (held == hash) {
                atomic_store(&value->used_at, (uint64_t)now);
                return &value->pair;
            }
            if (!stalest || used_at < its_use || (its_hash && !held))
                stalest = value, its_hash = held, its_pair = pair, its_use = used_at;
        }
        /* Wiped first: whoever finds the new value there must not inherit the old one's tokens. */
        if (fm_pair_cas(&stalest->pair, &its_pair, (struct fm_two){0}) && fm_cas(&stalest->hash, &its_hash, hash)) {
            atomic_store(&stalest->used_at, (uint64_t)now);
            return &stalest->pair;
        }
    }
    return NULL;
}

fm_pair *fm_value_pair(const struct fm_segment *segment, struct fm_value value, uint32_t needed_until, int64_t now)
{
    struct fm_parameter *parameter = value_record(segment, FM_PARAMETER, value, 0, needed_until);
    if (parameter)
        return &parameter->pair;
    fm_note(segment, FM_TROUBLE_RULE_NOT_ENFORCED, 1);
    return spare_pair(segment, fm_hash(FM_BYTES_OF(value), 0), now);
}

struct fm_state *fm_value_pool(const struct fm_segment *segment, struct fm_value value, uint32_t needed_until)
{
    return value_record(segment, FM_VALUE_POOL, value, FM_IS_POOL, needed_until);
}
