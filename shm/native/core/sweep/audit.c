/* Look for the damage that would make a reader refuse a segment, or leave figures out.
 *
 * Workers use cached addresses and would not notice, and the collector cannot write. So
 * each worker audits a small part at every periodic check, and condemns what it finds.
 */
#include "core/sweep/audit.h"
#include "core/calls/totals.h"
#include "core/samples/samples.h"
#include "core/segment/lanes.h"
#include "core/segment/listing.h"

static bool record_is_sound(const struct fm_segment *segment, struct fm_record *record)
{
    struct fm_names names;
    struct fm_totals totals;
    struct fm_series *series = fm_series_at(segment, fm_offset(segment, record));
    struct fm_sample *sample = (struct fm_sample *)record;
    bool is_sound = fm_load(&record->tag) >= FM_TAG_MARK;
    if (series)
        is_sound &= fm_series_names(segment, series, &names) && fm_totals_read(segment, series, &totals, NULL);
    else if (record->kind == FM_NODE)
        is_sound &= fm_node_names(segment, fm_ref(segment, record), &names);
    else if ((record->kind == FM_SAMPLE || record->kind == FM_PART) && fm_has_cells(sample))
        is_sound &= fm_fine_walk(segment, fm_fine_of_sample(sample), &(struct fm_fine_walk){0}) >= 0;
    /* Looked at last: it is retired before it or any of its owners is unlinked. */
    return is_sound || fm_is_retired(record);
}

static bool chain_is_sound(const struct fm_segment *segment, uint32_t offset)
{
    for (uint32_t steps = fm_lines(segment); offset; steps--) {
        struct fm_record *record = fm_record_at(segment, offset, 0, NULL);
        if (!steps || !record || !record_is_sound(segment, record))
            return false;
        offset = fm_load(&record->next);
    }
    return true;
}

bool fm_audit(const struct fm_segment *segment, uint32_t first, uint32_t count)
{
    for (unsigned table = 0; table < FM_TABLES; table++) {
        bool is_made = table <= FM_STATES || fm_load(&segment->header->tables[table]);
        struct fm_chains chains = fm_chains(segment, table);
        if (is_made && !chains.count)
            return false;
        for (uint32_t step = 0; step < count && step < chains.count; step++) {
            uint32_t sweeps = fm_load(&segment->header->sweeps);
            if (!chain_is_sound(segment, fm_load(&chains.heads[(first + step) & (chains.count - 1)])) &&
                fm_was_steady(segment, &sweeps))
                return false;
        }
    }
    for (uint32_t step = 0, lanes = fm_lanes_used(segment); step <= count / FM_AUDIT_STEP && step < lanes; step++) {
        uint32_t sweeps = fm_load(&segment->header->sweeps);
        struct fm_list_walk walk = fm_walk_list(segment, (first / FM_AUDIT_STEP + step) % lanes);
        while (fm_next_block(segment, &walk)) {}
        if (walk.is_damaged && fm_was_steady(segment, &sweeps))
            return false;
    }
    return true;
}
