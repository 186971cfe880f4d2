/* What Prometheus's protobuf format and OTLP share: protobuf's fields, and a row's exponential buckets. */
#pragma once

#include "python/tables/formats.h"

/* As Prometheus numbers them. */
#define FM_METRIC_KINDS(X) X(KIND_COUNTER) X(KIND_GAUGE) X(KIND_SUMMARY) X(KIND_UNKNOWN) X(KIND_HISTOGRAM)
enum fm_metric_kind { FM_METRIC_KINDS(FM_ENUMERATOR) };

void fm_varint(struct fm_buffer *out, uint64_t number);
void fm_number_field(struct fm_buffer *out, unsigned field, uint64_t number);
void fm_fixed_field(struct fm_buffer *out, unsigned field, uint64_t number);
void fm_double_field(struct fm_buffer *out, unsigned field, double number);
void fm_text_field(struct fm_buffer *out, unsigned field, struct fm_text text);
/* Whatever is written between these two is the field's. */
size_t fm_open_field(struct fm_buffer *out, unsigned field);
void fm_close_field(struct fm_buffer *out, size_t opened);

static inline uint64_t fm_zigzag(int64_t number) { return (uint64_t)number << 1 ^ (number < 0 ? UINT64_MAX : 0); }
/* The nearest that a count or a time can be. */
static inline uint64_t fm_as_count(double number)
{
    return number > 0 && number < 0x1p63 ? (uint64_t)(number + 0.5) : 0;
}

struct fm_side {
    double count[FM_ZERO_BUCKET]; /* by distance from the zero bucket */
    int nearest, farthest;        /* none, if the first is the greater */
};

struct fm_encoding {
    struct fm_buffer out;
    const Table *table;
    enum fm_metric_kind kind;
    PyObject *labels; /* pairs of a name and a column or a value, checked */
    unsigned column;
    double divisor;
    uint64_t now_ns;
    /* A histogram's, for the row in hand. */
    struct fm_side *negative, *positive;
    double zero_count;
};

/* The name and the value of one of the encoding's labels. */
void fm_label_at(const struct fm_encoding *encoding, const struct fm_row *row, Py_ssize_t at, struct fm_text pair[2]);
/* The whole of a method such as fm_table_otlp(). */
PyObject *fm_encode_rows(Table *table, PyObject *args, void (*write)(struct fm_encoding *, const struct fm_row *));
