/* From a call's names to its series, and back; and who gets a series when they run short.
 *
 * One resource may hold a quarter of the series. The last eighth is kept from
 * floods: it is closed to resources that already have many series, and there are
 * never more resources than the other seven eighths. So a flood of origins leaves
 * room for new resources, and a flood of resources leaves room for new origins.
 * The last of the memory is kept from floods in the same way.
 */
#include "core/calls/series.h"

#define MANY_SERIES 16
#define TIMING_KEY_BYTES (1 + FM_CODE_BYTES)

static uint32_t flood_line(const struct fm_segment *segment)
{
    return segment->settings.max_series - segment->settings.max_series / 8;
}

static struct fm_key named(enum fm_kind kind, struct fm_text name) { return (struct fm_key){kind, NULL, name}; }

static struct fm_key timing_key(void *resource, const struct fm_names *names, char bytes[TIMING_KEY_BYTES])
{
    bytes[0] = names->inbound;
    memcpy(bytes + 1, names->request_code.bytes, names->request_code.length);
    return (struct fm_key){FM_TIMING, resource, {bytes, 1 + names->request_code.length}};
}

static struct fm_making at(uint32_t stamp) { return (struct fm_making){.need = FM_FOR_TOTALS, .stamp = stamp}; }

static struct fm_node *find_node(const struct fm_segment *segment, struct fm_text context_name, struct fm_text resource)
{
    void *context = fm_find(segment, named(FM_CONTEXT, context_name));
    return context ? fm_find(segment, (struct fm_key){FM_NODE, context, resource}) : NULL;
}

bool fm_series_touch(const struct fm_segment *segment, struct fm_series *series, uint32_t stamp)
{
    bool has_node = fm_touch(segment, fm_follow(segment, series->node, FM_NODE, NULL), stamp);
    return fm_touch(segment, series, stamp) && has_node;
}

static struct fm_series *find_series(const struct fm_segment *segment, const struct fm_names *names, uint32_t stamp)
{
    char bytes[TIMING_KEY_BYTES];
    struct fm_ref node = fm_ref(segment, find_node(segment, names->context, names->resource));
    void *resource = node.offset ? fm_find(segment, named(FM_RESOURCE, names->resource)) : NULL;
    void *timing = resource ? fm_find(segment, timing_key(resource, names, bytes)) : NULL;
    struct fm_series *series = timing ? fm_find(segment, (struct fm_key){FM_SERIES, timing, names->origin}) : NULL;
    if (series && !fm_same_ref(series->node, node))
        series = fm_find(segment, (struct fm_key){FM_TWIN, series, FM_BYTES_OF(node)});
    return series && fm_series_touch(segment, series, stamp) ? series : NULL;
}

void *fm_context_for(const struct fm_segment *segment, struct fm_text name, uint32_t stamp)
{
    struct fm_key key = named(FM_CONTEXT, name);
    void *context = fm_obtain(segment, key, at(stamp), false);
    if (context || !fm_has_room(segment, fm_count_of(segment, FM_CONTEXT), FM_MAX_CONTEXTS, FM_WANTED_FOR_CALLS))
        return context;
    return fm_obtain(segment, key, at(stamp), true);
}

static struct fm_node *node_for(const struct fm_segment *segment, const struct fm_names *names, struct fm_making making)
{
    uint32_t stamp = making.stamp;
    struct fm_key key = {FM_NODE, fm_context_for(segment, names->context, stamp), names->resource};
    struct fm_node *node = key.owner ? fm_obtain(segment, key, making, false) : NULL;
    if (key.owner && !node && (node = fm_draft(segment, key, making))) {
        if (names->parent.length)
            node->parent = fm_ref(segment, find_node(segment, names->context, names->parent));
        node = fm_publish(segment, key, node);
    }
    return fm_touch(segment, node, stamp) ? node : NULL;
}

static uint32_t series_count(const struct fm_segment *segment)
{
    return fm_count_of(segment, FM_SERIES) + fm_count_of(segment, FM_TWIN);
}

static bool is_within_its_share(const struct fm_segment *segment, struct fm_resource *resource)
{
    uint32_t own = fm_load(&resource->series);
    return fm_has_room(segment, own, segment->settings.max_series / 4, FM_WANTED_FOR_CALLS) &&
           ((int32_t)own < MANY_SERIES || (int32_t)series_count(segment) < (int32_t)flood_line(segment));
}

static struct fm_series *make(const struct fm_segment *segment, struct fm_resource *resource, struct fm_key key,
                              struct fm_ref node, struct fm_making making)
{
    struct fm_series *series = fm_obtain(segment, key, making, false), *draft;
    if (series || !(draft = fm_draft(segment, key, making)))
        return series;
    draft->node = node;
    atomic_store(&fm_first_stripe(draft)->born_ms, fm_now(segment) / FM_MILLISECOND);
    if ((series = fm_publish(segment, key, draft)) == draft) {
        fm_add(&resource->series, 1);
        uint32_t first = fm_load(&resource->first_series);
        do
            atomic_store(&series->next_of_resource, first);
        while (!fm_cas(&resource->first_series, &first, fm_offset(segment, series)));
    }
    return series;
}

static struct fm_series *find_or_make(const struct fm_segment *segment, const struct fm_names *names, uint32_t stamp,
                                      bool past_its_share)
{
    struct fm_series *series = find_series(segment, names, stamp);
    if (series || !fm_has_room(segment, series_count(segment), segment->settings.max_series, FM_WANTED_FOR_CALLS))
        return series ? series : find_series(segment, names, stamp); /* another may just have taken the last place */
    int32_t resources = (int32_t)fm_count_of(segment, FM_RESOURCE);
    struct fm_key key = named(FM_RESOURCE, names->resource);
    struct fm_resource *resource = fm_obtain(segment, key, at(stamp), false);
    int32_t own = resource ? (int32_t)fm_load(&resource->series) : 0;
    bool is_one_of_many = own > 0 ? own >= MANY_SERIES && !past_its_share
                                  : resources >= (int32_t)(segment->settings.max_series - flood_line(segment));
    struct fm_making making = {.need = is_one_of_many ? FM_FOR_MANY : FM_FOR_TOTALS, .stamp = stamp};
    if (!resource && resources < (int32_t)flood_line(segment))
        resource = fm_obtain(segment, key, making, true);
    if (!resource || (!past_its_share && !is_within_its_share(segment, resource)))
        return find_series(segment, names, stamp);

    char bytes[TIMING_KEY_BYTES];
    struct fm_ref node = fm_ref(segment, node_for(segment, names, making));
    void *timing = node.offset ? fm_obtain(segment, timing_key(resource, names, bytes), making, true) : NULL;
    if (timing)
        series = make(segment, resource, (struct fm_key){FM_SERIES, timing, names->origin}, node, making);
    if (series && !fm_same_ref(series->node, node))
        series = make(segment, resource, (struct fm_key){FM_TWIN, series, FM_BYTES_OF(node)}, node, making);
    return series && fm_series_touch(segment, series, stamp) ? series : NULL;
}

struct fm_series *fm_series_for(const struct fm_segment *segment, const struct fm_names *names, uint32_t stamp,
                                bool *overflowed)
{
    struct fm_series *series = find_or_make(segment, names, stamp, false);
    *overflowed = !series;
    if (series)
        return series;

    /* Give up the origin and the code; the context only if it is new to this
     * resource, so that the tree stays right; the resource last. */
    struct fm_names folded = *names;
    folded.origin = folded.request_code = FM_TEXT(FM_OVERFLOW);
    if (!find_node(segment, names->context, names->resource))
        folded.context = FM_TEXT(FM_OVERFLOW);
    if ((series = find_or_make(segment, &folded, stamp, true)))
        return series;
    folded.context = folded.resource = FM_TEXT(FM_OVERFLOW);
    return find_series(segment, &folded, stamp);
}

struct fm_series *fm_remainder_for(const struct fm_segment *segment, const struct fm_names *names, bool of_timing,
                                   struct fm_source source, uint32_t stamp)
{
    char bytes[TIMING_KEY_BYTES];
    bool overflowed;
    void *owner = of_timing ? fm_find(segment, named(FM_RESOURCE, names->resource))
                            : fm_above(segment, fm_series_for(segment, names, stamp, &overflowed), FM_SERIES, NULL);
    if (owner && of_timing)
        owner = fm_obtain(segment, timing_key(owner, names, bytes), at(stamp), false);
    struct fm_key key = {FM_REMAINDER, owner, FM_BYTES_OF(source)};
    struct fm_series *remainder = owner ? fm_find(segment, key) : NULL;
    return remainder || !owner ? remainder : fm_publish(segment, key, fm_draft_remainder(segment, key, FM_FOR_TOTALS));
}

struct fm_series *fm_draft_remainder(const struct fm_segment *segment, struct fm_key key, enum fm_need need)
{
    struct fm_series *draft = fm_draft(segment, key, (struct fm_making){.need = need, .stamp = FM_FOREVER});
    if (draft)
        atomic_store(&fm_first_stripe(draft)->born_ms, fm_now(segment) / FM_MILLISECOND);
    return draft;
}

bool fm_series_seed(const struct fm_segment *segment)
{
    struct fm_text overflow = FM_TEXT(FM_OVERFLOW);
    struct fm_names names = {overflow, overflow, overflow, overflow, {"", 0}, false};
    if (!fm_make_table(segment, FM_STATES, FM_FOR_LIMITS) ||
        !fm_context_for(segment, FM_TEXT(FM_DEFAULT_CONTEXT), FM_FOREVER) ||
        !find_or_make(segment, &names, FM_FOREVER, true))
        return false;
    names.inbound = true;
    return find_or_make(segment, &names, FM_FOREVER, true);
}

struct fm_series *fm_series_at(const struct fm_segment *segment, uint32_t offset)
{
    const volatile struct fm_record *record = fm_at(segment, offset, sizeof *record);
    unsigned kind = record ? record->kind : 0;
    return kind >= FM_SERIES && kind <= FM_REMAINDER ? fm_record_at(segment, offset, kind, NULL) : NULL;
}

void *fm_above(const struct fm_segment *segment, void *start, enum fm_kind kind, struct fm_text *key)
{
    struct fm_record *record = start;
    for (int owners = 0; record && record->kind != kind && owners < FM_MOST_OWNERS; owners++)
        record = fm_follow(segment, record->owner, 0, NULL);
    return fm_record_at(segment, fm_offset(segment, record), kind, key);
}

bool fm_node_names(const struct fm_segment *segment, struct fm_ref ref, struct fm_names *names)
{
    struct fm_node *node = fm_follow(segment, ref, FM_NODE, &names->resource);
    return node && fm_follow(segment, node->record.owner, FM_CONTEXT, &names->context) &&
           names->context.length <= FM_NAME_BYTES && names->resource.length <= FM_NAME_BYTES;
}

bool fm_series_names(const struct fm_segment *segment, struct fm_series *series, struct fm_names *names)
{
    struct fm_text key;
    names->origin = FM_TEXT("");
    struct fm_series *first = fm_above(segment, series, FM_SERIES, &names->origin);
    if (!fm_node_names(segment, (first && series->record.kind == FM_REMAINDER ? first : series)->node, names))
        names->context = FM_TEXT("");
    void *timing = fm_above(segment, series, FM_TIMING, &key);
    if (!timing || !key.length || key.length > TIMING_KEY_BYTES || names->origin.length > FM_NAME_BYTES)
        return false;
    names->inbound = key.bytes[0];
    names->request_code = (struct fm_text){key.bytes + 1, key.length - 1};
    return fm_above(segment, timing, FM_RESOURCE, &names->resource) && names->resource.length <= FM_NAME_BYTES;
}
