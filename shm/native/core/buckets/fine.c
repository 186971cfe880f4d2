/* A value is counted once, in a word whose key names both its classic bucket and its fine one. So the two histograms
 * agree after any kill and in any reading. They must: Prometheus refuses a native histogram whose buckets miss its
 * count, and takes a bucket that falls for a reset. A value that gets no word is counted in its owner's own array of
 * classic buckets, and is served in a fine bucket that is fixed for each of those.
 *
 * The words are in a binary tree, on the path that their key's hash spells. A writer takes the first that has its key
 * or is free, and a word never moves or changes its key. So memory goes only to buckets that have been met.
 *
 * Totals that were folded or carried over have everything in the classic array, and their words only say more about
 * some of it. That way a word that finds no room, or is carried twice, changes no count.
 */
#include "core/buckets/fine.h"

#include <math.h>
#include <stdlib.h>

/* Room for some 3,500 buckets, or 200 powers of two. */
#define DEEPEST 9

/* 2 ** (k / 16) */
static const double bounds_in_an_octave[(1 << FM_SCHEMA) + 1] = {
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474, 2.0,
};

/* The last k whose bound is at most 1 + i / 32. No more than one other lies before the next i. */
static const unsigned char bound_before[32] = {
    0, 0, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 12, 13, 13, 14, 14, 14, 15, 15,
};

unsigned fm_fine_number(double value)
{
    double size = fabs(value);
    if (!(size > FM_ZERO_THRESHOLD && size < 0x1p383))
        return size <= FM_ZERO_THRESHOLD ? FM_ZERO_BUCKET : 0;
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    int octave = (int)(bits >> 52) - 1023, below = bound_before[bits >> 47 & 31];
    bits = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1023) << 52;
    memcpy(&size, &bits, sizeof size);
    below += size > bounds_in_an_octave[below + 1];
    int distance = FM_INDEX_SHIFT + octave * (1 << FM_SCHEMA) + below + (size > 1);
    return (unsigned)(FM_ZERO_BUCKET + (value < 0 ? -distance : distance));
}

unsigned fm_fine_middle(const double *bounds, size_t bound_count, unsigned classic)
{
    double low = classic && classic <= bound_count ? bounds[classic - 1] : -INFINITY;
    double high = classic < bound_count ? bounds[classic] : INFINITY;
    double middle = isinf(high) ? (isinf(low) ? 0 : nextafter(low, high))
                    : isinf(low) ? (high > 0 ? high / 2 : high)
                                 : low / 2 + high / 2;
    return fm_fine_number(fmax(fmin(middle, 0x1p382), -0x1p382));
}

/* Returns what the link then leads to. */
FM_NEVER_INLINE uint32_t grow(const struct fm_segment *segment, fm_atomic32 *link, enum fm_growth growth)
{
    fm_atomic32 *taken = &segment->header->fine_lines;
    uint32_t offset = 0, limit = fm_lines_for_fine(segment), fresh = 0;
    if (growth >= FM_MUST_GROW)
        fresh = fm_allocate(segment, FM_LINE, growth == FM_MUST_GROW ? FM_FOR_MANY : FM_FOR_FOLDING);
    else if (growth && fm_has_room(segment, fm_load(taken), limit, FM_WANTED_FOR_CALLS | FM_WANTED_FOR_OWN))
        fresh = fm_allocate(segment, FM_LINE, FM_FOR_EXTRAS);
    if (fresh && fm_cas(link, &offset, fresh)) {
        fm_add(taken, 1);
        offset = fresh;
    }
    return offset;
}

FM_ALWAYS_INLINE fm_atomic64 *word_among(fm_atomic64 *words, unsigned count, uint32_t key)
{
    /* They are taken in order, so if the last one is, none is free. */
    bool may_be_free = count && !fm_load(&words[count - 1]);
#pragma GCC unroll 7
    for (unsigned i = 0; i < count; i++)
        if (fm_fine_takes(fm_load(&words[i]), key))
            return &words[i];
    for (unsigned i = 0; may_be_free && i < count; i++) {
        uint64_t seen = fm_load(&words[i]);
        if ((!seen && fm_cas(&words[i], &seen, (uint64_t)key << FM_COUNT_BITS)) || fm_fine_takes(seen, key))
            return &words[i];
    }
    return NULL;
}

fm_atomic64 *fm_fine_word(const struct fm_segment *segment, struct fm_fine tree, uint32_t key, enum fm_growth growth)
{
    uint32_t path = key * UINT32_C(0x9e3779b9);
    fm_atomic64 *word = word_among(tree.words, tree.count, key);
    fm_atomic32 *link = tree.below;
    for (int depth = 0; !word; depth++, path <<= 1) {
        uint32_t offset = fm_load(link);
        if (fm_unlikely(!offset) && depth < DEEPEST)
            offset = grow(segment, link, growth);
        struct fm_fine_node *node = depth < DEEPEST ? fm_at(segment, offset, sizeof *node) : NULL;
        if (!node)
            return NULL;
        word = word_among(node->words, FM_NODE_WORDS, key);
        link = &node->below[path >> 31];
    }
    return word;
}

void fm_fine_put(const struct fm_segment *segment, struct fm_fine tree, uint64_t word, bool adds, enum fm_growth growth)
{
    uint64_t left = fm_count_in(word), half = UINT64_C(1) << (FM_COUNT_BITS - 1);
    /* A raise that filled a word would take another when it is repeated. */
    if (!fm_number_in(fm_key_in(word)) || (!adds && left >= half))
        return;
    for (fm_atomic64 *place; left && (place = fm_fine_word(segment, tree, fm_key_in(word), growth));) {
        uint64_t seen = fm_load(place), step = left < half ? left : half;
        if (!adds && seen >= word)
            return;
        if (fm_fine_takes(seen, fm_key_in(word)) && fm_cas(place, &seen, adds ? seen + step : word))
            left -= step;
    }
}

static void walk_words(const fm_atomic64 *words, unsigned count, const struct fm_fine_walk *walk)
{
    for (unsigned i = 0; walk->word && i < count; i++) {
        uint64_t word = fm_load(&words[i]);
        if (fm_count_in(word))
            walk->word(walk->context, word);
    }
}

static int walk_below(const struct fm_segment *segment, uint32_t offset, int depth, const struct fm_fine_walk *walk)
{
    struct fm_fine_node *node = offset && depth < DEEPEST ? fm_at(segment, offset, sizeof *node) : NULL;
    if (!node)
        return offset ? -1 : 0;
    if (walk->node)
        walk->node(segment, offset);
    walk_words(node->words, FM_NODE_WORDS, walk);
    int left = walk_below(segment, fm_load(&node->below[0]), depth + 1, walk);
    int right = left < 0 ? -1 : walk_below(segment, fm_load(&node->below[1]), depth + 1, walk);
    return right < 0 ? -1 : 1 + left + right;
}

int fm_fine_walk(const struct fm_segment *segment, struct fm_fine tree, const struct fm_fine_walk *walk)
{
    walk_words(tree.words, tree.count, walk);
    return walk_below(segment, fm_load(tree.below), 0, walk);
}

void fm_words_add(struct fm_words *list, uint64_t word)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 256;
        uint64_t *words = realloc(list->words, capacity * sizeof *words);
        if ((list->lacks_memory |= !words))
            return;
        list->words = words;
        list->capacity = capacity;
    }
    list->words[list->count++] = word;
}
