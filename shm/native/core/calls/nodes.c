/* A node's figures as a worker sees them, within a visit: the sum over its series.
 *
 * This is too slow for every call. It starts a rule's state from what happened before
 * the rule came, and answers a user's slot.
 */
#include "core/calls/nodes.h"
#include "core/segment/lanes.h"

static bool matches(struct fm_text wanted, struct fm_text name) { return !wanted.bytes || fm_same_text(wanted, name); }

static bool is_in(const struct fm_segment *segment, const struct fm_node_filter *node, struct fm_series *series)
{
    struct fm_names names;
    return series && fm_series_names(segment, series, &names) &&
           (node->resource.length ? fm_same_text(node->resource, names.resource) : names.inbound) &&
           matches(node->context, names.context) && matches(node->origin, names.origin);
}

struct sum {
    const struct fm_node_filter *node;
    int64_t now;
    bool whole_seconds;
    int buckets;
    struct fm_window window;
};

static void add(const struct fm_segment *segment, struct sum *sum, struct fm_series *series)
{
    if (!series || fm_last_second(series) < sum->now / FM_SECOND - sum->buckets || !is_in(segment, sum->node, series))
        return;
    struct fm_window window = fm_ring_window(segment, series, sum->now, sum->whole_seconds, sum->buckets);
    for (unsigned i = 0; i < FM_FIELDS; i++)
        sum->window.field[i] += window.field[i];
}

struct fm_window fm_node_window(const struct fm_segment *segment, const struct fm_node_filter *node, int64_t now,
                                bool whole_seconds, int buckets)
{
    struct sum sum = {node, now, whole_seconds, buckets, {{0}}};
    uint32_t steps = fm_lines(segment);
    if (node->resource.length) {
        struct fm_resource *resource = fm_find(segment, (struct fm_key){FM_RESOURCE, NULL, node->resource});
        struct fm_series *series = fm_series_at(segment, resource ? fm_load(&resource->first_series) : 0);
        for (; series && steps--; series = fm_series_at(segment, fm_load(&series->next_of_resource)))
            add(segment, &sum, series);
        return sum.window;
    }
    struct fm_chains chains = fm_chains(segment, FM_CALLS);
    for (uint32_t chain = 0; chain < chains.count; chain++) {
        struct fm_record *record = fm_at(segment, fm_load(&chains.heads[chain]), sizeof *record);
        for (; record && steps; record = fm_at(segment, fm_load(&record->next), sizeof *record), steps--)
            add(segment, &sum, fm_series_at(segment, fm_offset(segment, record)));
    }
    return sum.window;
}

uint64_t fm_node_in_flight(const struct fm_segment *segment, const struct fm_node_filter *node)
{
    uint64_t sum = 0;
    uint32_t last_series = 0; /* a lane's calls are mostly of a few series */
    bool last_is_in = false;
    for (uint32_t lane = 0; lane < fm_lanes_used(segment); lane++) {
        uint64_t running = 0;
        struct fm_list_walk walk = fm_walk_list(segment, lane);
        for (fm_atomic64 *at; (at = fm_next_word(segment, &walk));) {
            uint64_t word = fm_load(at);
            if (fm_doing(word) != FM_RUNNING)
                continue;
            if (fm_series_in(word) != last_series)
                last_is_in = is_in(segment, node, fm_series_at(segment, last_series = fm_series_in(word)));
            running += last_is_in;
        }
        if (running && fm_lane_is_alive(segment, lane))
            sum += running;
    }
    return sum;
}
