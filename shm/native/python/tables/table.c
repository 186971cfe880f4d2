#include "python/tables/table.h"
#include "core/segment/index.h"

#include <math.h>

static bool is_ascii(struct fm_text text)
{
    unsigned char bits = 0;
    for (size_t i = 0; i < text.length; i++)
        bits |= (unsigned char)text.bytes[i];
    return bits < 0x80;
}

static void put_valid(Table *table, struct fm_text text)
{
    while (text.length > UINT16_MAX) /* cut before a character */
        for (text.length = UINT16_MAX; (text.bytes[text.length] & 0xc0) == 0x80;)
            text.length--;
    uint16_t length = (uint16_t)text.length;
    fm_write(&table->texts, FM_BYTES_OF(length));
    fm_write(&table->texts, text);
}

void fm_table_put(Table *table, struct fm_text text)
{
    size_t start = table->texts.length;
    /* Looked at in the copy, since the segment's bytes can change meanwhile. */
    if (text.length <= UINT16_MAX) {
        put_valid(table, text);
        if (table->texts.has_failed || is_ascii((struct fm_text){table->texts.bytes + start + 2, text.length}))
            return;
        text.bytes = table->texts.bytes + start + 2;
    }
    PyObject *decoded = PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.length, "replace");
    Py_ssize_t length;
    const char *bytes = decoded ? PyUnicode_AsUTF8AndSize(decoded, &length) : NULL;
    table->texts.length = start;
    if (bytes)
        put_valid(table, (struct fm_text){bytes, (size_t)length});
    table->texts.has_failed |= !bytes;
    Py_XDECREF(decoded);
}

static struct fm_text text_at(const Table *table, struct fm_texts texts)
{
    return (struct fm_text){fm_written(&table->texts).bytes + texts.at, texts.length};
}

static struct fm_texts pending_texts(const Table *table)
{
    return (struct fm_texts){(uint32_t)table->pending, (uint32_t)(table->texts.length - table->pending)};
}

static uint64_t hash_of(struct fm_text text)
{
    uint64_t hash = text.length, word;
    if (text.length < sizeof word)
        return fm_hash(text, 0);
    for (size_t at = 0; at < text.length; at += sizeof word) {
        memcpy(&word, text.bytes + (at + sizeof word <= text.length ? at : text.length - sizeof word), sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    hash *= UINT64_C(0x9e3779b97f4a7c15);
    return hash >> 32;
}

static uint32_t *place_of(const Table *table, struct fm_text labels)
{
    for (size_t at = (size_t)hash_of(labels);; at++) {
        uint32_t *place = &table->index[at & (table->index_size - 1)];
        if (!*place || fm_same_text(text_at(table, fm_row_at(table, *place - 1)->labels), labels))
            return place;
    }
}

static bool has_room_in_index(Table *table)
{
    if (2 * table->count < table->index_size)
        return true;
    size_t size = table->index_size ? table->index_size * (table->index_size < 65536 ? 8 : 2) : 64;
    uint32_t *index = calloc(size, sizeof *index);
    if (!index)
        return !(table->rows.has_failed = true);
    free(table->index);
    table->index = index;
    table->index_size = size;
    for (size_t at = 0; at < table->count; at++)
        *place_of(table, text_at(table, fm_row_at(table, at)->labels)) = (uint32_t)at + 1;
    return true;
}

static void merge(const Table *table, double *kept, const double *values)
{
    if (table->merge == FM_MERGE_SUM)
        for (unsigned i = 0; i < table->value_count; i++)
            kept[i] += values[i];
    else if (table->merge == FM_MERGE_MIN ? values[0] < kept[0]
             : table->merge == FM_MERGE_MAX ? values[0] > kept[0]
                                            : values[1] >= kept[1])
        memcpy(kept, values, table->value_count * sizeof *values);
}

struct fm_row *fm_table_add(Table *table, const double *values, int64_t born_ms, bool may_make)
{
    struct fm_texts labels = pending_texts(table);
    size_t values_size = table->value_count * sizeof *values;
    uint32_t *place =
        has_room_in_index(table) && !table->texts.has_failed ? place_of(table, text_at(table, labels)) : NULL;
    struct fm_row *row = place && *place ? fm_row_at(table, *place - 1) : NULL;
    if (row && values) {
        merge(table, row->values, values);
        row->born_ms = born_ms < row->born_ms ? born_ms : row->born_ms;
    } else if (!row && place && may_make && (row = fm_reserve(&table->rows, sizeof *row + values_size))) {
        *row = (struct fm_row){.labels = labels, .born_ms = born_ms};
        memcpy(row->values, values, values_size);
        table->rows.length += sizeof *row + values_size;
        *place = (uint32_t)++table->count;
        table->pending = table->texts.length;
    }
    fm_table_cancel(table);
    return row;
}

static void add_count(Table *table, struct fm_row *row, uint32_t key, double count)
{
    struct fm_bucket_count item = {key, row->counts, count};
    fm_write(&table->counts, FM_BYTES_OF(item));
    if (!table->counts.has_failed)
        row->counts = (uint32_t)(table->counts.length / sizeof item);
}

void fm_table_count(Table *table, struct fm_row *row, const double *classic, const struct fm_words *fine)
{
    double rest[FM_MOST_CELLS];
    size_t words = table->keeps_fine && fine ? fine->count : 0, buckets = table->bound_count + 1;
    memcpy(rest, classic, buckets * sizeof *rest);
    for (size_t i = 0; i < words; i++)
        if (fm_classic_in(fm_key_in(fine->words[i])) < buckets)
            rest[fm_classic_in(fm_key_in(fine->words[i]))] -= (double)fm_count_in(fine->words[i]);
    /* An app can set a classic bucket lower, and its fine ones then no longer fit. */
    for (size_t i = 0; i < words; i++) {
        uint32_t key = fm_key_in(fine->words[i]);
        if (fm_classic_in(key) < buckets && rest[fm_classic_in(key)] >= 0)
            add_count(table, row, key, (double)fm_count_in(fine->words[i]));
    }
    for (unsigned bucket = 0; bucket < buckets; bucket++)
        if (classic[bucket] && rest[bucket])
            add_count(table, row, fm_fine_key(bucket, 0), rest[bucket] > 0 ? rest[bucket] : classic[bucket]);
}

void fm_table_exemplify(Table *table, struct fm_row *row, unsigned bucket, double value, double time)
{
    struct fm_row_exemplar new = {bucket, row->exemplars, pending_texts(table), value, time};
    struct fm_row_exemplar *old = (struct fm_row_exemplar *)fm_exemplar_in(table, row, bucket);
    if (table->texts.has_failed || bucket > table->bound_count || (old && old->time > time)) {
        fm_table_cancel(table);
        return;
    }
    table->pending = table->texts.length;
    if (old) {
        new.next = old->next;
        *old = new;
        return;
    }
    fm_write(&table->exemplars, FM_BYTES_OF(new));
    if (!table->exemplars.has_failed)
        row->exemplars = (uint32_t)(table->exemplars.length / sizeof new);
}

static void add_gauge(Table *table, const struct fm_sample_values *sample)
{
    bool is_by_lane = table->merge == FM_MERGE_BY_LANE;
    double values[] = {sample->cells[FM_GAUGE_SHOWN], is_by_lane ? (double)sample->rank : sample->cells[FM_GAUGE_MARK]};
    char digits[10], *lane = digits + sizeof digits;
    if (table->forgets_the_dead && !sample->is_alive) {
        fm_table_cancel(table);
        return;
    }
    if (is_by_lane) {
        for (unsigned rest = sample->variant; rest || lane == digits + sizeof digits; rest /= 10)
            *--lane = (char)('0' + rest % 10);
        put_valid(table, (struct fm_text){lane, (size_t)(digits + sizeof digits - lane)});
    }
    fm_table_add(table, values, 0, true);
}

bool fm_table_add_sample(Table *table, const struct fm_sample_values *sample)
{
    size_t cells = table->is_gauge ? FM_GAUGE_CELLS : table->is_histogram ? table->bound_count + 2 : table->value_count;
    if (sample->count != cells) {
        fm_table_cancel(table);
        return false;
    }
    struct fm_row *row = table->is_gauge ? NULL : fm_table_add(table, sample->cells, sample->born_ms, true);
    if (table->is_gauge)
        add_gauge(table, sample);
    else if (row && table->is_histogram)
        fm_table_count(table, row, sample->cells + 1, sample->fine);
    return true;
}

bool fm_table_is_whole(const Table *table)
{
    if (table->rows.has_failed || table->texts.has_failed || table->counts.has_failed || table->exemplars.has_failed)
        PyErr_NoMemory();
    return !PyErr_Occurred();
}

bool fm_cumulate(const Table *table, const struct fm_row *row, double *cumulative)
{
    bool is_whole = true;
    memset(cumulative, 0, (table->bound_count + 1) * sizeof *cumulative);
    FM_EACH(struct fm_bucket_count, item, table->counts, row->counts) {
        cumulative[fm_classic_in(item->key)] += item->count;
        is_whole &= item->count >= 0 && item->count < 0x1p53 && item->count == (double)(int64_t)item->count;
    }
    for (size_t bucket = 0; bucket < table->bound_count; bucket++)
        cumulative[bucket + 1] += cumulative[bucket];
    return is_whole && cumulative[table->bound_count] < 0x1p53;
}
