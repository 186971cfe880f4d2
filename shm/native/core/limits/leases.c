/* A table of sets that is never freed, so the collector can write to it without a visit.
 *
 * A worker or the collector takes a place by swapping its id from 0. Only the collector gives one up. If that comes
 * between two takers of one id, the id has two places: the first counts, and dropping it drops both.
 */
#include "core/limits/leases.h"
#include "core/segment/locks.h"

#include <fcntl.h>

struct fm_leases fm_leases(const struct fm_segment *segment)
{
    struct fm_lease_set *sets = fm_at(segment, fm_load(&segment->header->leases), fm_leases_bytes(segment));
    return (struct fm_leases){sets, sets ? (uint32_t)(fm_leases_bytes(segment) / sizeof *sets) : 0};
}

void fm_leases_make(const struct fm_segment *segment)
{
    fm_block(segment, &segment->header->leases, fm_leases_bytes(segment), FM_FOR_LIMITS);
}

/* The write lock of any shelf stands for a visit; see documents.c. */
void fm_leases_make_as_operator(const struct fm_segment *segment)
{
    struct fm_hold hold;
    struct fm_locker locker;
    if (fm_load(&segment->header->leases) || !fm_hold_begin(segment, &hold, &locker))
        return;
    for (unsigned shelf = FM_DOCUMENTS; shelf-- && !hold.byte;)
        if (fm_lock_byte(locker, F_WRLCK, FM_LOCK_DOCUMENT(shelf)))
            hold.byte = FM_LOCK_DOCUMENT(shelf);
    if (hold.byte)
        fm_leases_make(segment);
    fm_hold_seal(locker);
    fm_hold_end(segment, &hold);
}

static struct fm_lease_set *set_of(const struct fm_segment *segment, uint64_t id)
{
    struct fm_leases table = fm_leases(segment);
    uint64_t place = (id ^ (uint64_t)segment->settings.clock_offset) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    return table.count ? &table.sets[place & (table.count - 1)] : NULL;
}

struct fm_lease *fm_lease_find(const struct fm_segment *segment, uint64_t id)
{
    struct fm_lease_set *set = set_of(segment, id);
    for (int i = 0; set && i < FM_LEASE_WAYS; i++)
        if (fm_load(&set->ids[i]) == id)
            return &set->leases[i];
    return NULL;
}

struct fm_lease *fm_lease_obtain(const struct fm_segment *segment, uint64_t id)
{
    struct fm_lease *lease = fm_lease_find(segment, id);
    struct fm_lease_set *set = set_of(segment, id);
    for (int i = 0; set && !lease && i < FM_LEASE_WAYS; i++) {
        uint64_t held = fm_load(&set->ids[i]);
        if ((!held && fm_cas(&set->ids[i], &held, id)) || held == id)
            lease = &set->leases[i];
    }
    return lease;
}

void fm_lease_drop(const struct fm_segment *segment, uint64_t id)
{
    struct fm_lease_set *set = set_of(segment, id);
    for (int i = 0; set && i < FM_LEASE_WAYS; i++) {
        struct fm_lease *lease = &set->leases[i];
        if (fm_load(&set->ids[i]) != id)
            continue;
        lease->granted = lease->elsewhere = lease->was_reset = lease->seconds = lease->demand = 0;
        lease->free_elsewhere_at = lease->void_before = 0;
        atomic_store(&set->ids[i], 0);
    }
}
