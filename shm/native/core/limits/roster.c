/* A roster is a row of states, filled from the first. The word of each has a name's hash above the stamp of
 * its last use, so one compare-and-swap takes or keeps a place. A place that has been idle for as long as
 * a series must be to retire goes to the next name that asks.
 */
#include "core/limits/roster.h"

/* A retry needs another process to change the very place that was chosen. */
#define TRIES 16

bool fm_roster_admit(const struct fm_segment *segment, struct fm_text title, struct fm_text name, uint32_t size,
                     int64_t now)
{
    uint32_t hash = (uint32_t)(fm_hash(name, 0) >> 32) | 1, stamp = fm_stamp(segment, now, 0);
    uint32_t idle = fm_load(&segment->header->retire_after);
    uint64_t salt = fm_hash(title, 0), ours = (uint64_t)hash << 32 | stamp;
    for (int tries = 0; tries < TRIES; tries++) {
        fm_atomic64 *chosen = NULL;
        uint64_t expected = 0;
        for (uint32_t place = 0; place < size; place++) {
            struct fm_state *state = fm_state_for(segment, (struct fm_state_name){salt, place, FM_TEXT("")}, 0,
                                                  fm_stamp(segment, now, idle), true);
            if (!state)
                break;
            uint64_t word = fm_load(&state->word);
            if (word >> 32 == hash && (uint32_t)word >= stamp)
                return true;
            if (word >> 32 == hash || (!chosen && (!word || (uint64_t)(uint32_t)word + idle < stamp)))
                chosen = &state->word, expected = word;
            if (word >> 32 == hash || !word)
                break;
        }
        if (!chosen || fm_cas(chosen, &expected, ours))
            return chosen;
    }
    return false;
}
