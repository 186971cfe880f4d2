/* The `data_points` of an OTLP metric. The numbers are those of opentelemetry.proto.metrics.v1. */
#include "python/tables/messages.h"

static void write_attribute(struct fm_buffer *out, unsigned field, const struct fm_text pair[2])
{
    size_t attribute = fm_open_field(out, field);
    fm_text_field(out, 1, pair[0]);
    size_t value = fm_open_field(out, 2);
    fm_text_field(out, 1, pair[1]);
    fm_close_field(out, value);
    fm_close_field(out, attribute);
}

/* As bytes, if the label has this name and that many of them in hexadecimal. */
static bool write_id(struct fm_buffer *out, unsigned field, const struct fm_text pair[2], struct fm_text name,
                     size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char bytes[16] = {0};
    if (!fm_same_text(pair[0], name) || pair[1].length != 2 * size)
        return false;
    for (size_t i = 0; i < 2 * size; i++) {
        const char *digit = memchr(digits, pair[1].bytes[i], sizeof digits - 1);
        if (!digit)
            return false;
        bytes[i / 2] = (char)(bytes[i / 2] << 4 | (digit - digits));
    }
    fm_text_field(out, field, (struct fm_text){bytes, size});
    return true;
}

static void write_exemplars(struct fm_encoding *encoding, unsigned field, const struct fm_row *row)
{
    struct fm_buffer *out = &encoding->out;
    FM_EACH(struct fm_row_exemplar, exemplar, encoding->table->exemplars, row->exemplars) {
        size_t opened = fm_open_field(out, field);
        fm_fixed_field(out, 2, fm_as_count(exemplar->time * 1e6) * 1000);
        fm_double_field(out, 3, exemplar->value);
        for (struct fm_texts rest = exemplar->labels; rest.length;) {
            struct fm_text name = fm_next_text(encoding->table, &rest),
                           pair[] = {name, fm_next_text(encoding->table, &rest)};
            if (!write_id(out, 4, pair, FM_TEXT("span_id"), 8) && !write_id(out, 5, pair, FM_TEXT("trace_id"), 16))
                write_attribute(out, 7, pair);
        }
        fm_close_field(out, opened);
    }
}

/* Returns its count. A bucket's index is one less than Prometheus's. */
static uint64_t write_side(struct fm_buffer *out, unsigned field, const struct fm_side *side)
{
    if (side->nearest > side->farthest)
        return 0;
    uint64_t sum = 0;
    size_t buckets = fm_open_field(out, field);
    fm_number_field(out, 1, fm_zigzag(side->nearest - FM_INDEX_SHIFT - 1));
    size_t counts = fm_open_field(out, 2);
    for (int at = side->nearest; at <= side->farthest; at++) {
        fm_varint(out, fm_as_count(side->count[at]));
        sum += fm_as_count(side->count[at]);
    }
    fm_close_field(out, counts);
    fm_close_field(out, buckets);
    return sum;
}

static void write_histogram(struct fm_encoding *encoding, const struct fm_row *row)
{
    struct fm_buffer *out = &encoding->out;
    uint64_t count = fm_as_count(encoding->zero_count);
    fm_double_field(out, 5, row->values[0] / encoding->divisor);
    fm_number_field(out, 6, fm_zigzag(FM_SCHEMA));
    fm_fixed_field(out, 7, count);
    count += write_side(out, 8, encoding->positive);
    count += write_side(out, 9, encoding->negative);
    fm_fixed_field(out, 4, count);
    write_exemplars(encoding, 11, row);
    fm_double_field(out, 14, encoding->table->zero_threshold);
}

static void write_point(struct fm_encoding *encoding, const struct fm_row *row)
{
    struct fm_buffer *out = &encoding->out;
    size_t point = fm_open_field(out, 1);
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(encoding->labels); at++) {
        struct fm_text pair[2];
        fm_label_at(encoding, row, at, pair);
        if (pair[1].length) /* to Prometheus, an empty label is none */
            write_attribute(out, encoding->kind == FM_KIND_HISTOGRAM ? 1 : 7, pair);
    }
    uint64_t start = fm_as_count((double)row->born_ms * 1000) * 1000;
    if (start && start <= encoding->now_ns && encoding->kind != FM_KIND_GAUGE && encoding->kind != FM_KIND_UNKNOWN)
        fm_fixed_field(out, 2, start);
    fm_fixed_field(out, 3, encoding->now_ns);
    if (encoding->kind == FM_KIND_HISTOGRAM) {
        write_histogram(encoding, row);
    } else if (encoding->kind == FM_KIND_SUMMARY) {
        fm_fixed_field(out, 4, fm_as_count(row->values[1]));
        fm_double_field(out, 5, row->values[0]);
    } else {
        fm_double_field(out, 4, row->values[encoding->column] / encoding->divisor);
        write_exemplars(encoding, 5, row);
    }
    fm_close_field(out, point);
}

PyObject *fm_table_otlp(Table *table, PyObject *args) { return fm_encode_rows(table, args, write_point); }
