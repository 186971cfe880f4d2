/* A node's figures as a worker sees them: the sum over a list of series.
 *
 * This is too slow for every call. It starts a rule's state from what happened before
 * the rule came, and answers a user's slot.
 */
#include "core/calls/nodes.h"
#include "core/segment/lanes.h"

#include <string.h>

struct walk {
    const struct fm_segment *segment;
    const struct fm_node_filter *node;
    uint32_t next, steps;
};

static struct walk start(const struct fm_segment *segment, const struct fm_node_filter *node)
{
    if (!node->resource.length)
        return (struct walk){segment, node, fm_load(&segment->header->first_inbound), 0};
    struct fm_resource *resource = fm_find(segment, (struct fm_key){FM_RESOURCE, 0, node->resource});
    return (struct walk){segment, node, resource ? fm_load(&resource->first_series) : 0, 0};
}

static bool matches(struct fm_text wanted, struct fm_text name)
{
    return !wanted.bytes || (wanted.length == name.length && !memcmp(wanted.bytes, name.bytes, name.length));
}

static struct fm_series *step(struct walk *walk)
{
    const struct fm_segment *segment = walk->segment;
    struct fm_series *series;
    struct fm_text key;
    struct fm_names names;
    while (walk->steps++ < segment->settings.max_series &&
           (series = fm_record_at(segment, walk->next, FM_SERIES, &key))) {
        walk->next = fm_load(walk->node->resource.length ? &series->next_of_resource : &series->next_inbound);
        if (fm_series_names(segment, key, series->record.owner, &names) &&
            matches(walk->node->context, names.context) && matches(walk->node->origin, names.origin))
            return series;
    }
    return NULL;
}

struct fm_window fm_node_window(const struct fm_segment *segment, const struct fm_node_filter *node, int64_t now,
                                bool whole_seconds, int buckets)
{
    struct fm_window sum = {{0}};
    struct walk walk = start(segment, node);
    for (struct fm_series *series; (series = step(&walk));) {
        struct fm_window window = fm_ring_window(segment, series, now, whole_seconds, buckets);
        for (unsigned i = 0; i < FM_FIELDS; i++)
            sum.field[i] += window.field[i];
    }
    return sum;
}

uint64_t fm_node_in_flight(const struct fm_segment *segment, const struct fm_node_filter *node)
{
    uint64_t sum = 0;
    struct walk walk = start(segment, node);
    for (struct fm_series *series; (series = step(&walk));)
        sum += fm_series_in_flight(segment, series->ordinal);
    return sum;
}
