/* Figures by label set, on their way from a segment to a wire format with no Python object for each.
 *
 * A table is private to whoever read it. What is added under the same labels becomes one row.
 */
#pragma once

#include "python/tables/buffer.h"
#include "core/buckets/fine.h"

/* With the last two, a row has a value and a mark, and the highest mark wins. */
#define FM_MERGES(X) X(MERGE_SUM) X(MERGE_MIN) X(MERGE_MAX) X(MERGE_LATEST) X(MERGE_BY_LANE)
enum fm_merge { FM_MERGES(FM_ENUMERATOR) };

/* Texts one after another, each after its length in two bytes. */
struct fm_texts {
    uint32_t at, length;
};

/* Lists are linked by position plus 1. */
struct fm_row {
    struct fm_texts labels;
    uint32_t counts, exemplars;
    int64_t born_ms;
    double values[]; /* a histogram's is its sum */
};

/* Its key is a word's, with the number 0 for values that have no fine bucket. */
struct fm_bucket_count {
    uint32_t key, next;
    double count;
};

struct fm_row_exemplar {
    uint32_t bucket, next;
    struct fm_texts labels; /* names and values by turns */
    double value, time;
};

typedef struct {
    PyObject_HEAD
    unsigned label_count, value_count;
    enum fm_merge merge;
    bool is_gauge, forgets_the_dead; /* for fm_table_add_sample() */
    bool is_histogram, keeps_fine;
    double *bounds, zero_threshold;
    size_t bound_count; /* without +Inf */

    struct fm_buffer rows, texts, counts, exemplars;
    size_t count;
    uint32_t *index; /* of the rows, by their labels' hash */
    size_t index_size;
    size_t pending; /* where the texts of the next row or exemplar begin */
} Table;

/* ---- Filling. Nothing here sets an error; fm_table_is_whole() tells at the end. ---- */

/* Give the next text. What is not UTF-8 is mended. */
void fm_table_put(Table *table, struct fm_text text);
static inline void fm_table_cancel(Table *table) { table->texts.length = table->pending; }
/* Merge values, if any, into the row whose labels were just given. The result lasts until the next row is made. */
struct fm_row *fm_table_add(Table *table, const double *values, int64_t born_ms, bool may_make);
/* `classic` is not cumulative, and has the words' counts too. */
void fm_table_count(Table *table, struct fm_row *row, const double *classic, const struct fm_words *fine);
/* With the labels that were just given. It replaces an older one of its bucket. */
void fm_table_exemplify(Table *table, struct fm_row *row, unsigned bucket, double value, double time);

/* One row of the app's own metrics, whose labels were just given. */
struct fm_sample_values {
    unsigned variant;
    uint64_t rank;
    bool is_alive;
    const double *cells;
    size_t count;
    int64_t born_ms;
    const struct fm_words *fine;
};
/* False if it has the wrong number of cells. */
bool fm_table_add_sample(Table *table, const struct fm_sample_values *sample);
/* If not, it sets an error. */
bool fm_table_is_whole(const Table *table);

/* ---- Reading ---- */

static inline struct fm_row *fm_row_at(const Table *table, size_t position)
{
    return (struct fm_row *)(table->rows.bytes +
                             position * (sizeof(struct fm_row) + table->value_count * sizeof(double)));
}

/* Takes it off `rest`. Empty past the last. */
static inline struct fm_text fm_next_text(const Table *table, struct fm_texts *rest)
{
    uint16_t length;
    if (!rest->length)
        return FM_TEXT("");
    memcpy(&length, table->texts.bytes + rest->at, sizeof length);
    struct fm_text text = {table->texts.bytes + rest->at + sizeof length, length};
    *rest =
        (struct fm_texts){rest->at + (uint32_t)sizeof length + length, rest->length - (uint32_t)sizeof length - length};
    return text;
}

static inline struct fm_text fm_label_of(const Table *table, const struct fm_row *row, size_t column)
{
    struct fm_texts rest = row->labels;
    while (column--)
        fm_next_text(table, &rest);
    return fm_next_text(table, &rest);
}

#define FM_EACH(kind, item, buffer, first) \
    for (kind *item = (first) ? (kind *)(buffer).bytes + ((first) - 1) : NULL; item; \
         item = item->next ? (kind *)(buffer).bytes + (item->next - 1) : NULL)

static inline const struct fm_row_exemplar *fm_exemplar_in(const Table *table, const struct fm_row *row,
                                                           unsigned bucket)
{
    FM_EACH(struct fm_row_exemplar, exemplar, table->exemplars, row->exemplars)
        if (exemplar->bucket == bucket)
            return exemplar;
    return NULL;
}

/* Fills in one more than there are bounds. Returns whether all counts are whole numbers that a double has exactly. */
bool fm_cumulate(const Table *table, const struct fm_row *row, double *cumulative);
