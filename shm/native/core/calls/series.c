/* From a call's names to its series, and back; and who gets a series when they run short.
 *
 * One resource may hold a quarter of the series. The last eighth is kept from
 * floods: it is closed to resources that already have many series, and there are
 * never more resources than the other seven eighths. So a flood of origins leaves
 * room for new resources, and a flood of resources leaves room for new origins.
 */
#include "core/calls/series.h"

#include <string.h>

#define MANY_SERIES 16
#define KEY_BYTES (2 + FM_CODE_BYTES + FM_NAME_BYTES)

static uint32_t flood_line(const struct fm_segment *segment)
{
    return segment->settings.max_series - segment->settings.max_series / 8;
}

static struct fm_key named(enum fm_kind kind, struct fm_text name)
{
    return (struct fm_key){kind, 0, name};
}

static struct fm_key node_key(uint32_t context, const uint32_t *resource)
{
    return (struct fm_key){FM_NODE, context, {(const char *)resource, sizeof *resource}};
}

static struct fm_key series_key(uint32_t node, const struct fm_names *names, char bytes[KEY_BYTES])
{
    size_t code = names->request_code.length;
    bytes[0] = names->inbound;
    bytes[1] = (char)code;
    memcpy(bytes + 2, names->request_code.bytes, code);
    memcpy(bytes + 2 + code, names->origin.bytes, names->origin.length);
    return (struct fm_key){FM_SERIES, node, {bytes, 2 + code + names->origin.length}};
}

static uint32_t find_node(const struct fm_segment *segment, struct fm_text context_name,
                          struct fm_text resource_name)
{
    uint32_t context = fm_offset(segment, fm_find(segment, named(FM_CONTEXT, context_name)));
    uint32_t resource = fm_offset(segment, fm_find(segment, named(FM_RESOURCE, resource_name)));
    return context && resource ? fm_offset(segment, fm_find(segment, node_key(context, &resource))) : 0;
}

static struct fm_series *find_series(const struct fm_segment *segment, const struct fm_names *names)
{
    char bytes[KEY_BYTES];
    uint32_t node = find_node(segment, names->context, names->resource);
    return node ? fm_find(segment, series_key(node, names, bytes)) : NULL;
}

void *fm_context_for(const struct fm_segment *segment, struct fm_spares *spares, struct fm_text name)
{
    return fm_intern(segment, spares, named(FM_CONTEXT, name), &segment->header->contexts,
                     FM_MAX_CONTEXTS);
}

static uint32_t make_node(const struct fm_segment *segment, struct fm_spares *spares,
                          const struct fm_names *names, uint32_t resource)
{
    uint32_t context = fm_offset(segment, fm_context_for(segment, spares, names->context));
    if (!context)
        return 0;
    struct fm_key key = node_key(context, &resource);
    struct fm_node *node = fm_find(segment, key);
    if (!node && (node = fm_draft(segment, spares, key))) {
        node->parent = names->parent.length ? find_node(segment, names->context, names->parent) : 0;
        node = fm_publish(segment, spares, key, node);
    }
    return fm_offset(segment, node);
}

/* An ordinal stays with this process until a series of its own making is published with it. */
static bool hold_ordinal(const struct fm_segment *segment, struct fm_spares *spares)
{
    uint32_t next = fm_load(&segment->header->series);
    while (!spares->ordinal_plus_one && next < segment->settings.max_series)
        if (fm_cas(&segment->header->series, &next, next + 1))
            spares->ordinal_plus_one = next + 1;
    return spares->ordinal_plus_one;
}

static bool has_had_its_share(const struct fm_segment *segment, struct fm_resource *resource)
{
    uint32_t own = fm_load(&resource->series);
    return own >= segment->settings.max_series / 4 ||
           (own >= MANY_SERIES && fm_load(&segment->header->series) >= flood_line(segment));
}

static void push(fm_atomic32 *first, fm_atomic32 *next, uint32_t offset)
{
    uint32_t seen = fm_load(first);
    do
        atomic_store(next, seen);
    while (!fm_cas(first, &seen, offset));
}

static struct fm_series *find_or_make(const struct fm_segment *segment, struct fm_spares *spares,
                                      const struct fm_names *names, bool past_its_share)
{
    struct fm_series *series = find_series(segment, names);
    if (series)
        return series;
    bool room = spares->ordinal_plus_one || fm_load(&segment->header->series) < segment->settings.max_series;
    struct fm_resource *resource = fm_intern(segment, spares, named(FM_RESOURCE, names->resource),
                                             &segment->header->resources, room ? flood_line(segment) : 0);
    if (!resource || !room || (!past_its_share && has_had_its_share(segment, resource)))
        return find_series(segment, names); /* another process may just have taken the last place for it */

    char bytes[KEY_BYTES];
    struct fm_key key =
        series_key(make_node(segment, spares, names, fm_offset(segment, resource)), names, bytes);
    struct fm_series *draft = key.owner ? fm_draft(segment, spares, key) : NULL;
    /* The ordinal comes last, or every recycled worker that failed here would take one with it. */
    if (!draft || !hold_ordinal(segment, spares))
        return find_series(segment, names);
    draft->ordinal = spares->ordinal_plus_one - 1;
    series = fm_publish(segment, spares, key, draft);
    if (series == draft) {
        spares->ordinal_plus_one = 0;
        fm_add(&resource->series, 1);
        push(&resource->first_series, &series->next_of_resource, fm_offset(segment, series));
        if (names->inbound)
            push(&segment->header->first_inbound, &series->next_inbound, fm_offset(segment, series));
    }
    return series;
}

struct fm_series *fm_series_for(const struct fm_segment *segment, struct fm_spares *spares,
                                const struct fm_names *names, bool *overflowed)
{
    struct fm_series *series = find_or_make(segment, spares, names, false);
    *overflowed = !series;
    if (series)
        return series;

    /* Give up the origin and the code; the context only if it is new to this
     * resource, so that the tree stays right; the resource last. */
    struct fm_names folded = *names;
    folded.origin = folded.request_code = FM_TEXT(FM_OVERFLOW);
    if (!find_node(segment, names->context, names->resource))
        folded.context = FM_TEXT(FM_OVERFLOW);
    if ((series = find_or_make(segment, spares, &folded, true)))
        return series;
    folded.context = folded.resource = FM_TEXT(FM_OVERFLOW);
    return find_series(segment, &folded);
}

bool fm_series_seed(const struct fm_segment *segment)
{
    struct fm_spares spares = {0};
    struct fm_text overflow = FM_TEXT(FM_OVERFLOW);
    struct fm_names names = {overflow, overflow, overflow, overflow, {"", 0}, false};
    bool overflowed;
    if (!fm_context_for(segment, &spares, FM_TEXT(FM_DEFAULT_CONTEXT)) ||
        !fm_intern(segment, &spares, (struct fm_key){FM_SYMBOL, 0, FM_TEXT("authority")}, &segment->header->symbols,
                   1) ||
        !fm_series_for(segment, &spares, &names, &overflowed))
        return false;
    names.inbound = true;
    return fm_series_for(segment, &spares, &names, &overflowed);
}

bool fm_node_names(const struct fm_segment *segment, uint32_t offset, struct fm_names *names)
{
    struct fm_text key;
    uint32_t resource;
    struct fm_node *node = fm_record_at(segment, offset, FM_NODE, &key);
    if (!node || key.length != sizeof resource)
        return false;
    memcpy(&resource, key.bytes, sizeof resource);
    return fm_record_at(segment, node->record.owner, FM_CONTEXT, &names->context) &&
           fm_record_at(segment, resource, FM_RESOURCE, &names->resource) &&
           names->context.length <= FM_NAME_BYTES && names->resource.length <= FM_NAME_BYTES;
}

bool fm_series_names(const struct fm_segment *segment, struct fm_text key, uint32_t node,
                     struct fm_names *names)
{
    if (key.length < 2 || key.length > KEY_BYTES)
        return false;
    size_t code = *(const volatile unsigned char *)(key.bytes + 1);
    if (2 + code > key.length)
        return false;
    names->inbound = key.bytes[0];
    names->request_code = (struct fm_text){key.bytes + 2, code};
    names->origin = (struct fm_text){key.bytes + 2 + code, key.length - 2 - code};
    return fm_node_names(segment, node, names);
}

/* 0 if the code needs a symbol that does not exist and, unless `make`, cannot be made. */
static uint64_t code_word(const struct fm_segment *segment, struct fm_spares *spares,
                          struct fm_text code, bool make)
{
    if (code.length <= FM_CODE_INLINE) {
        uint64_t word = code.length;
        for (size_t i = 0; i < code.length; i++)
            word |= (uint64_t)(unsigned char)code.bytes[i] << 8 * (i + 1);
        return word;
    }
    void *symbol = fm_intern(segment, spares, named(FM_SYMBOL, code), &segment->header->symbols,
                             make ? FM_MAX_SYMBOLS : 0);
    return symbol ? (uint64_t)fm_offset(segment, symbol) << 8 | FM_CODE_SYMBOL : 0;
}

unsigned fm_code_position(const struct fm_segment *segment, struct fm_spares *spares, fm_atomic64 *table,
                      unsigned positions, struct fm_text code)
{
    if (!code.length)
        return 0;
    unsigned others = positions - 1;
    uint64_t word = code_word(segment, spares, code, code.length > FM_CODE_INLINE && !fm_load(&table[others - 1]));
    for (unsigned position = 1; word && position < others; position++) {
        uint64_t seen = fm_load(&table[position]);
        if ((!seen && fm_cas(&table[position], &seen, word)) || seen == word)
            return position;
    }
    return others;
}

bool fm_code_text(const struct fm_segment *segment, fm_atomic64 *table, unsigned positions, unsigned position,
                  char scratch[FM_CODE_INLINE], struct fm_text *text)
{
    if (position == positions - 1) {
        *text = FM_TEXT(FM_OVERFLOW);
        return true;
    }
    uint64_t word = fm_load(&table[position]);
    size_t length = word & 0xff;
    if (length == FM_CODE_SYMBOL)
        return fm_record_at(segment, (uint32_t)(word >> 8), FM_SYMBOL, text) && text->length <= FM_CODE_BYTES;
    if (length > FM_CODE_INLINE)
        return false;
    for (size_t i = 0; i < length; i++)
        scratch[i] = (char)(word >> 8 * (i + 1));
    *text = (struct fm_text){scratch, length};
    return true;
}
