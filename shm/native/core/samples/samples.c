/* A hash table with removal, whose memory is used again.
 *
 * A key lives anywhere in a short window of positions, so removal leaves no tombstone. A sample is
 * written whole and published by one compare-and-swap. Its tag is a number that is never used
 * twice: whoever swaps the tag to 0 has removed the sample, empties its position and frees it. A kill
 * in between loses that one position and its memory. An insertion that races a removal can leave a key in
 * two positions, which readers add up.
 */
#include "core/samples/samples.h"

#include <string.h>

#define WINDOW 24
#define SMALLEST 128
/* No UTF-8 has this byte, so labels written over an old cell can never spell its tag. */
#define NOT_TEXT (UINT64_C(0xff) << 56)
_Static_assert(SMALLEST << (FM_SAMPLE_SIZES - 1) == FM_LARGEST_SAMPLE, "one free list for each size");

struct fm_sample_table *fm_sample_table(const struct fm_segment *segment, bool make)
{
    uint32_t bytes = sizeof(struct fm_sample_table) + segment->settings.index_size * sizeof(uint32_t);
    uint32_t offset = fm_load(&segment->header->sample_table);
    if (!offset && make) {
        uint32_t fresh = fm_allocate(segment, bytes);
        if (fm_cas(&segment->header->sample_table, &offset, fresh))
            offset = fresh;
    }
    return fm_at(segment, offset, bytes);
}

static fm_atomic32 *position_at(const struct fm_segment *segment, struct fm_sample_table *table, uint64_t start,
                            unsigned step)
{
    return &table->positions[(start + step) & (segment->settings.index_size - 1)];
}

static uint64_t start_of(struct fm_sample_key key)
{
    return fm_hash(key.labels) + (((uint64_t)key.family << 16 | key.variant) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static size_t body_size(const struct fm_sample_shape *shape)
{
    return shape->cells * sizeof(struct fm_cell) + shape->labels_length + shape->text_length;
}

/* The live sample in a position, with a shape that was checked. The caller reads it and then asks is_still(). */
static struct fm_found look(const struct fm_segment *segment, fm_atomic32 *position, struct fm_sample_shape *shape)
{
    uint32_t offset = fm_load(position);
    struct fm_sample *sample = offset ? fm_at(segment, offset, sizeof *sample) : NULL;
    uint64_t tag = sample ? fm_load(&sample->tag) : 0;
    if (!tag)
        return (struct fm_found){0};
    *shape = *(volatile struct fm_sample_shape *)&sample->shape;
    size_t size = sizeof *sample + body_size(shape);
    /* The position again, or this could be a draft that has taken over the memory since. */
    bool sound = shape->size < FM_SAMPLE_SIZES && size <= (size_t)SMALLEST << shape->size &&
                 fm_at(segment, offset, SMALLEST << shape->size) && fm_load(position) == offset;
    return (struct fm_found){sound ? sample : NULL, tag};
}

static bool is_still(struct fm_found found)
{
    atomic_thread_fence(memory_order_acquire);
    return fm_load(&found.sample->tag) == found.tag;
}

static struct fm_found match(const struct fm_segment *segment, fm_atomic32 *position, struct fm_sample_key key,
                             struct fm_sample_shape *shape)
{
    struct fm_found found = look(segment, position, shape);
    bool same = found.sample && shape->family == key.family && shape->variant == key.variant &&
                shape->labels_length == key.labels.length &&
                !memcmp(&found.sample->cell[shape->cells], key.labels.bytes, key.labels.length) && is_still(found);
    return same ? found : (struct fm_found){0};
}

/* ---- Free lists: the first sample's offset, under a count that makes each state of a list unique ---- */

static struct fm_sample *take_memory(const struct fm_segment *segment, struct fm_sample_table *table, unsigned size)
{
    uint64_t head = fm_load(&table->free[size]);
    struct fm_sample *sample;
    while ((sample = fm_at(segment, (uint32_t)head, SMALLEST << size)))
        if (fm_cas(&table->free[size], &head, ((head >> 32) + 1) << 32 | fm_load(&sample->next_free)))
            return sample;
    return fm_at(segment, fm_allocate(segment, SMALLEST << size), SMALLEST << size);
}

static void give_memory(const struct fm_segment *segment, struct fm_sample_table *table, struct fm_sample *sample,
                        unsigned size)
{
    uint64_t head = fm_load(&table->free[size]);
    do
        atomic_store(&sample->next_free, (uint32_t)head);
    while (!fm_cas(&table->free[size], &head, ((head >> 32) + 1) << 32 | fm_offset(segment, sample)));
}

static struct fm_found draft(const struct fm_segment *segment, struct fm_sample_table *table,
                             struct fm_sample_shape *shape, struct fm_sample_key key, unsigned cells,
                             struct fm_text text)
{
    size_t bytes = sizeof(struct fm_sample) + cells * sizeof(struct fm_cell) + key.labels.length + text.length;
    if (bytes > FM_LARGEST_SAMPLE)
        return (struct fm_found){0};
    *shape = (struct fm_sample_shape){key.family, key.variant, (uint16_t)cells, (uint16_t)key.labels.length,
                                      (uint16_t)text.length, 0};
    while ((size_t)SMALLEST << shape->size < bytes)
        shape->size++;
    struct fm_sample *sample = take_memory(segment, table, shape->size);
    if (!sample)
        return (struct fm_found){0};
    uint64_t tag = fm_add(&table->tags, 1) | NOT_TEXT;
    /* Every tag first, also where the labels will go: after that no late swap can succeed. */
    for (size_t i = 0; i < (((size_t)SMALLEST << shape->size) - sizeof *sample) / sizeof(struct fm_cell); i++) {
        atomic_store(&sample->cell[i].tag, i < cells ? tag : 0);
        atomic_store(&sample->cell[i].value, 0);
    }
    sample->shape = *shape;
    atomic_store(&sample->owner, 0);
    memcpy(&sample->cell[cells], key.labels.bytes, key.labels.length);
    memcpy((char *)&sample->cell[cells] + key.labels.length, text.bytes, text.length);
    atomic_store(&sample->tag, tag);
    return (struct fm_found){sample, tag};
}

static void count(struct fm_sample_table *table, struct fm_family *family, const struct fm_sample_shape *shape,
                  int change)
{
    fm_add(&table->samples, (uint32_t)change);
    if (family) {
        fm_add(&family->samples, (uint32_t)change);
        fm_add(&family->bytes, (uint32_t)change * SMALLEST << shape->size);
        fm_add(&family->label_sets, shape->variant ? 0 : (uint32_t)change);
    }
}

/* Signed, since a kill between publishing and counting can leave a count a little below zero. */
static bool is_under(fm_atomic32 *count, uint32_t limit) { return (int32_t)fm_load(count) < (int32_t)limit; }

/* A flooded metric leaves room for the others, and its exemplars leave room for its values. */
static bool has_room(const struct fm_segment *segment, struct fm_sample_table *table, struct fm_family *family,
                     uint16_t variant)
{
    uint32_t most = segment->settings.index_size / 3, share = variant < FM_FIRST_EXEMPLAR ? 2 : 4;
    return is_under(&table->samples, most) && is_under(&family->samples, most / share) &&
           is_under(&family->bytes, segment->settings.size / 2 / share) &&
           (variant || is_under(&family->label_sets, segment->settings.max_series));
}

/* Publish the draft, unless `yields` and the key is there already. Returns whichever stands. */
static struct fm_found publish(const struct fm_segment *segment, struct fm_sample_table *table,
                               struct fm_sample_key key, struct fm_found fresh, unsigned cells, bool yields)
{
    uint64_t start = start_of(key);
    /* A retry needs another process to fill a position of this window. */
    for (int tries = 0; tries < 2 * WINDOW; tries++) {
        fm_atomic32 *empty = NULL;
        for (unsigned step = 0; step < WINDOW; step++) {
            fm_atomic32 *position = position_at(segment, table, start, step);
            struct fm_sample_shape shape;
            if (!fm_load(position)) {
                empty = empty ? empty : position;
            } else if (yields) {
                struct fm_found found = match(segment, position, key, &shape);
                if (found.sample && shape.cells == cells)
                    return found;
            }
        }
        uint32_t nothing = 0;
        if (!empty || !fresh.sample)
            break;
        if (fm_cas(empty, &nothing, fm_offset(segment, fresh.sample)))
            return fresh;
    }
    return (struct fm_found){0};
}

static struct fm_found insert(const struct fm_segment *segment, struct fm_sample_table *table, struct fm_family *family,
                              struct fm_sample_key key, unsigned cells, struct fm_text text)
{
    struct fm_sample_shape shape;
    struct fm_found fresh = draft(segment, table, &shape, key, cells, text);
    struct fm_found standing = publish(segment, table, key, fresh, cells, cells > 0);
    if (fresh.sample && standing.sample == fresh.sample) {
        count(table, family, &shape, 1);
    } else if (fresh.sample) {
        atomic_store(&fresh.sample->tag, 0);
        give_memory(segment, table, fresh.sample, shape.size);
    }
    return standing;
}

struct fm_found fm_sample_for(const struct fm_segment *segment, struct fm_family *family, struct fm_sample_key key,
                              unsigned cells, bool past_the_limits)
{
    struct fm_sample_table *table = fm_sample_table(segment, true);
    struct fm_found none = {0}, found = table ? publish(segment, table, key, none, cells, true) : none;
    if (found.sample || !table || !(past_the_limits || has_room(segment, table, family, key.variant)))
        return found;
    return insert(segment, table, family, key, cells, FM_TEXT(""));
}

bool fm_sample_put(const struct fm_segment *segment, struct fm_family *family, struct fm_sample_key key,
                   struct fm_text text)
{
    struct fm_sample_table *table = fm_sample_table(segment, true);
    struct fm_found none = {0};
    if (!table ||
        !(has_room(segment, table, family, key.variant) || publish(segment, table, key, none, 0, true).sample))
        return false;
    /* The new one first, so that the key is never absent. Readers take the highest tag. */
    struct fm_found fresh = insert(segment, table, family, key, 0, text);
    if (key.variant < FM_FIRST_EXEMPLAR)
        fm_add(&table->texts_moved, 1);
    fm_sample_remove(segment, key, fresh.tag);
    return fresh.sample;
}

void fm_sample_remove(const struct fm_segment *segment, struct fm_sample_key key, uint64_t below)
{
    struct fm_sample_table *table = fm_sample_table(segment, false);
    uint64_t start = start_of(key);
    for (unsigned step = 0; table && step < WINDOW; step++) {
        fm_atomic32 *position = position_at(segment, table, start, step);
        struct fm_sample_shape shape;
        struct fm_text descriptor;
        struct fm_found found = match(segment, position, key, &shape);
        if (found.sample && found.tag < below && fm_cas(&found.sample->tag, &found.tag, 0)) {
            atomic_store(position, 0);
            count(table, fm_record_at(segment, key.family, FM_FAMILY, &descriptor), &shape, -1);
            give_memory(segment, table, found.sample, shape.size);
        }
    }
}

bool fm_sample_copy(const struct fm_segment *segment, fm_atomic32 *position, uint32_t family, struct fm_sample_copy *copy)
{
    struct fm_sample_shape *shape = &copy->head.shape;
    struct fm_found found = look(segment, position, shape);
    if (!found.sample || (family && shape->family != family))
        return false;
    /* The owner first: a new one sets the values before its name, so a dead one's are never taken for live. */
    atomic_init(&copy->head.owner, fm_load(&found.sample->owner));
    atomic_init(&copy->head.tag, found.tag);
    size_t values = shape->cells * sizeof(struct fm_cell);
    for (unsigned i = 0; i < shape->cells; i++) {
        double value = fm_load(&found.sample->cell[i].value);
        memcpy(copy->body + i * sizeof(struct fm_cell), &value, sizeof value);
    }
    memcpy(copy->body + values, &found.sample->cell[shape->cells], body_size(shape) - values);
    return is_still(found);
}
