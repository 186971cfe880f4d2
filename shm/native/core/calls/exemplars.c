/* Writers take no turns. An exemplar has a checksum, so one that two writers have mixed, or that a kill has cut short,
 * is passed over until the next replaces it.
 */
#include "core/calls/exemplars.h"

_Static_assert(sizeof(struct fm_traced_call) == sizeof((struct fm_exemplar *)0)->words, "one is copied to the other");

static uint64_t checksum(const uint64_t words[FM_EXEMPLAR_WORDS])
{
    uint64_t sum = 1;
    for (int i = 0; i < FM_EXEMPLAR_WORDS; i++) {
        sum = (sum ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum;
}

static struct fm_exemplar *exemplars_of(const struct fm_segment *segment, struct fm_series *series)
{
    return fm_at(segment, fm_load(&fm_first_stripe(series)->exemplars), fm_exemplars_bytes(segment));
}

/* They leave half of the room to the fine buckets. */
static void take_room(const struct fm_segment *segment, struct fm_series *series)
{
    fm_atomic32 *taken = &segment->header->fine_lines;
    uint32_t none = 0, size = fm_exemplars_bytes(segment);
    if ((int32_t)fm_load(taken) >= (int32_t)fm_lines_for_fine(segment) / 2)
        return;
    uint32_t offset = fm_allocate(segment, size, FM_FOR_EXTRAS);
    if (offset && fm_cas(&fm_first_stripe(series)->exemplars, &none, offset))
        fm_add(taken, size / FM_LINE);
}

void fm_exemplar_write(const struct fm_segment *segment, struct fm_series *series, unsigned bucket,
                       const struct fm_traced_call *call)
{
    if (!fm_load(&fm_first_stripe(series)->exemplars))
        take_room(segment, series);
    struct fm_exemplar *exemplars = exemplars_of(segment, series);
    if (!exemplars)
        return;
    uint64_t words[FM_EXEMPLAR_WORDS];
    memcpy(words, call, sizeof words);
    for (int i = 0; i < FM_EXEMPLAR_WORDS; i++)
        atomic_store_explicit(&exemplars[bucket].words[i], words[i], memory_order_relaxed);
    atomic_store_explicit(&exemplars[bucket].checksum, checksum(words), memory_order_relaxed);
}

bool fm_exemplar_read(const struct fm_segment *segment, struct fm_series *series, unsigned bucket,
                      struct fm_traced_call *call)
{
    struct fm_exemplar *exemplars = exemplars_of(segment, series);
    uint64_t words[FM_EXEMPLAR_WORDS], expected = exemplars ? fm_load(&exemplars[bucket].checksum) : 0;
    if (!expected)
        return false;
    for (int i = 0; i < FM_EXEMPLAR_WORDS; i++)
        words[i] = fm_load(&exemplars[bucket].words[i]);
    memcpy(call, words, sizeof words);
    return checksum(words) == expected;
}
