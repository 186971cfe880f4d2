/* Look for the damage that would make a reader refuse a segment.
 *
 * Workers use cached addresses and would not notice, and the collector cannot write. So
 * each worker audits a small part at every periodic check, and condemns what it finds.
 */
#include "core/calls/audit.h"
#include "core/calls/series.h"
#include "core/segment/lanes.h"

static bool codes_are_sound(const struct fm_segment *segment, fm_atomic64 *table, unsigned positions)
{
    char scratch[FM_CODE_INLINE];
    struct fm_text text;
    for (unsigned position = 0; position < positions; position++)
        if (!fm_code_text(segment, table, positions, position, scratch, &text))
            return false;
    return true;
}

static bool record_is_sound(const struct fm_segment *segment, uint32_t offset)
{
    const struct fm_record *record = fm_at(segment, offset, sizeof *record);
    struct fm_text key;
    struct fm_names names;
    struct fm_series *series;
    switch (record ? record->kind : 0) {
    case 0:
        return false;
    case FM_CONTEXT:
        return fm_record_at(segment, offset, FM_CONTEXT, &key);
    case FM_NODE:
        if (!fm_node_names(segment, offset, &names))
            return false;
        offset = ((const struct fm_node *)record)->parent;
        return !offset || fm_node_names(segment, offset, &names);
    case FM_SERIES:
        return (series = fm_record_at(segment, offset, FM_SERIES, &key)) &&
               fm_series_names(segment, key, record->owner, &names) &&
               series->ordinal < segment->settings.max_series &&
               codes_are_sound(segment, series->response_codes, FM_RESPONSE_CODES) &&
               codes_are_sound(segment, series->block_kinds, FM_BLOCK_KINDS);
    default:
        return true;
    }
}

bool fm_audit(const struct fm_segment *segment, uint32_t first, uint32_t count)
{
    uint32_t positions = segment->settings.index_size, lanes = segment->settings.max_workers + 1;
    for (uint32_t step = 0; step < count && step < positions; step++) {
        uint32_t offset = fm_load(&fm_index(segment)[(first + step) & (positions - 1)]);
        if (offset && !record_is_sound(segment, offset))
            return false;
    }
    for (uint32_t step = 0; step <= count / FM_AUDIT_STEP && step < lanes; step++)
        if (!fm_lane_is_sound(segment, (first / FM_AUDIT_STEP + step) % lanes))
            return false;
    return true;
}
