/* The `metric` fields of Prometheus's MetricFamily. The numbers are those of io.prometheus.client's metrics.proto. */
#include "python/tables/messages.h"

#include <math.h>

static void write_label(struct fm_buffer *out, const struct fm_text pair[2])
{
    size_t label = fm_open_field(out, 1);
    fm_text_field(out, 1, pair[0]);
    fm_text_field(out, 2, pair[1]);
    fm_close_field(out, label);
}

static void write_time(struct fm_buffer *out, unsigned field, uint64_t microseconds)
{
    if (!microseconds)
        return;
    size_t time = fm_open_field(out, field);
    fm_number_field(out, 1, microseconds / 1000000);
    fm_number_field(out, 2, microseconds % 1000000 * 1000);
    fm_close_field(out, time);
}

static void write_start(struct fm_buffer *out, unsigned field, const struct fm_row *row)
{
    write_time(out, field, fm_as_count((double)row->born_ms * 1000));
}

static void write_exemplar(struct fm_encoding *encoding, unsigned field, const struct fm_row_exemplar *exemplar)
{
    if (!exemplar)
        return;
    struct fm_buffer *out = &encoding->out;
    size_t opened = fm_open_field(out, field);
    for (struct fm_texts rest = exemplar->labels; rest.length;) {
        struct fm_text name = fm_next_text(encoding->table, &rest);
        write_label(out, (struct fm_text[]){name, fm_next_text(encoding->table, &rest)});
    }
    fm_double_field(out, 2, exemplar->value);
    write_time(out, 3, fm_as_count(exemplar->time * 1e6));
    fm_close_field(out, opened);
}

static void write_span(struct fm_buffer *out, unsigned field, int offset, int length)
{
    size_t span = fm_open_field(out, field);
    fm_number_field(out, 1, fm_zigzag(offset));
    fm_number_field(out, 2, (uint64_t)length);
    fm_close_field(out, span);
}

/* Runs of buckets that have counts, and in the next field each count's difference from the one before. */
static void write_side(struct fm_buffer *out, unsigned field, const struct fm_side *side)
{
    if (side->nearest > side->farthest)
        return;
    for (int at = side->nearest, after_the_last = FM_INDEX_SHIFT; at <= side->farthest; at++) {
        int first = at;
        while (at <= side->farthest && side->count[at])
            at++;
        if (at > first) {
            write_span(out, field, first - after_the_last, at - first);
            after_the_last = at;
        }
    }
    size_t deltas = fm_open_field(out, field + 1);
    double before = 0;
    for (int at = side->nearest; at <= side->farthest; at++) {
        if (side->count[at]) {
            fm_varint(out, fm_zigzag((int64_t)(side->count[at] - before)));
            before = side->count[at];
        }
    }
    fm_close_field(out, deltas);
}

static void write_count(struct fm_buffer *out, double count, bool is_whole)
{
    if (is_whole)
        fm_number_field(out, 1, (uint64_t)count);
    else
        fm_double_field(out, 4, count);
}

/* One whose app has put fractions into its buckets is only a classic histogram. */
static void write_histogram(struct fm_encoding *encoding, const struct fm_row *row)
{
    struct fm_buffer *out = &encoding->out;
    const Table *table = encoding->table;
    double cumulative[FM_MOST_CELLS];
    bool is_whole = fm_cumulate(table, row, cumulative);
    write_count(out, cumulative[table->bound_count], is_whole);
    fm_double_field(out, 2, row->values[0] / encoding->divisor);
    for (unsigned at = 0; at <= table->bound_count; at++) {
        size_t bucket = fm_open_field(out, 3);
        write_count(out, cumulative[at], is_whole);
        fm_double_field(out, 2, at < table->bound_count ? table->bounds[at] : INFINITY);
        write_exemplar(encoding, 3, fm_exemplar_in(table, row, at));
        fm_close_field(out, bucket);
    }
    write_start(out, 15, row);
    if (!is_whole || !table->keeps_fine)
        return;
    fm_number_field(out, 5, fm_zigzag(FM_SCHEMA));
    fm_double_field(out, 6, table->zero_threshold);
    fm_number_field(out, 7, (uint64_t)encoding->zero_count);
    write_side(out, 9, encoding->negative);
    write_side(out, 12, encoding->positive);
    if (encoding->positive->nearest > encoding->positive->farthest)
        write_span(out, 12, 0, 0); /* so that it is known for a native one */
    FM_EACH(struct fm_row_exemplar, exemplar, table->exemplars, row->exemplars)
        write_exemplar(encoding, 16, exemplar);
}

static void write_metric(struct fm_encoding *encoding, const struct fm_row *row)
{
    static const unsigned fields[] = {[FM_KIND_COUNTER] = 3, [FM_KIND_GAUGE] = 2, [FM_KIND_SUMMARY] = 4,
                                      [FM_KIND_UNKNOWN] = 5, [FM_KIND_HISTOGRAM] = 7};
    struct fm_buffer *out = &encoding->out;
    size_t metric = fm_open_field(out, 4);
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(encoding->labels); at++) {
        struct fm_text pair[2];
        fm_label_at(encoding, row, at, pair);
        write_label(out, pair);
    }
    size_t figures = fm_open_field(out, fields[encoding->kind]);
    if (encoding->kind == FM_KIND_HISTOGRAM) {
        write_histogram(encoding, row);
    } else if (encoding->kind == FM_KIND_SUMMARY) {
        fm_number_field(out, 1, fm_as_count(row->values[1]));
        fm_double_field(out, 2, row->values[0]);
        write_start(out, 4, row);
    } else {
        fm_double_field(out, 1, row->values[encoding->column] / encoding->divisor);
    }
    if (encoding->kind == FM_KIND_COUNTER) {
        write_exemplar(encoding, 2, fm_exemplar_in(encoding->table, row, 0));
        write_start(out, 3, row);
    }
    fm_close_field(out, figures);
    fm_close_field(out, metric);
}

PyObject *fm_table_protobuf(Table *table, PyObject *args) { return fm_encode_rows(table, args, write_metric); }
