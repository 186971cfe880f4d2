#include "python/tables/messages.h"

enum { VARINT, FIXED64, DELIMITED };

static size_t varint_at(char *bytes, uint64_t number)
{
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (char)(number | 0x80);
    bytes[length] = (char)number;
    return length + 1;
}

void fm_varint(struct fm_buffer *out, uint64_t number)
{
    char *end = fm_reserve(out, 10);
    if (end)
        out->length += varint_at(end, number);
}

void fm_number_field(struct fm_buffer *out, unsigned field, uint64_t number)
{
    fm_varint(out, field << 3 | VARINT);
    fm_varint(out, number);
}

void fm_fixed_field(struct fm_buffer *out, unsigned field, uint64_t number)
{
    char bytes[8];
    for (int i = 0; i < 8; i++)
        bytes[i] = (char)(number >> 8 * i);
    fm_varint(out, field << 3 | FIXED64);
    fm_write(out, FM_BYTES_OF(bytes));
}

void fm_double_field(struct fm_buffer *out, unsigned field, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    fm_fixed_field(out, field, bits);
}

void fm_text_field(struct fm_buffer *out, unsigned field, struct fm_text text)
{
    fm_varint(out, field << 3 | DELIMITED);
    fm_varint(out, text.length);
    fm_write(out, text);
}

/* One byte is left for the length. If that needs more, the content moves. */
size_t fm_open_field(struct fm_buffer *out, unsigned field)
{
    fm_varint(out, field << 3 | DELIMITED);
    fm_varint(out, 0);
    return out->length;
}

void fm_close_field(struct fm_buffer *out, size_t opened)
{
    char bytes[10];
    size_t length = out->length - opened, more = varint_at(bytes, length) - 1;
    if (!fm_reserve(out, more) || out->has_failed)
        return;
    if (more)
        memmove(out->bytes + opened + more, out->bytes + opened, length);
    memcpy(out->bytes + opened - 1, bytes, more + 1);
    out->length += more;
}

static void clear(struct fm_side *side)
{
    for (int distance = side->nearest; distance <= side->farthest; distance++)
        side->count[distance] = 0;
    side->nearest = FM_ZERO_BUCKET;
    side->farthest = 0;
}

static void spread(struct fm_encoding *encoding, const struct fm_row *row)
{
    const Table *table = encoding->table;
    int within_zero = (int)fm_fine_number(table->zero_threshold) - FM_ZERO_BUCKET;
    clear(encoding->negative);
    clear(encoding->positive);
    encoding->zero_count = 0;
    FM_EACH(struct fm_bucket_count, item, table->counts, row->counts) {
        unsigned number = fm_number_in(item->key);
        if (!number)
            number = fm_fine_middle(table->bounds, table->bound_count, fm_classic_in(item->key));
        int distance = abs((int)number - FM_ZERO_BUCKET);
        struct fm_side *side = number < FM_ZERO_BUCKET ? encoding->negative : encoding->positive;
        if (distance <= within_zero || distance >= FM_ZERO_BUCKET) {
            encoding->zero_count += item->count;
            continue;
        }
        side->count[distance] += item->count;
        side->nearest = distance < side->nearest ? distance : side->nearest;
        side->farthest = distance > side->farthest ? distance : side->farthest;
    }
}

void fm_label_at(const struct fm_encoding *encoding, const struct fm_row *row, Py_ssize_t at, struct fm_text pair[2])
{
    PyObject *label = PyTuple_GET_ITEM(encoding->labels, at), *source = PyTuple_GET_ITEM(label, 1);
    pair[0] = fm_text_in(PyTuple_GET_ITEM(label, 0));
    pair[1] = PyBytes_Check(source) ? fm_text_in(source)
                                    : fm_label_of(encoding->table, row, (uint16_t)PyLong_AsUnsignedLongMask(source));
}

static bool are_labels(PyObject *labels)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(labels); i++) {
        PyObject *pair = PyTuple_GET_ITEM(labels, i);
        if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2 || !PyBytes_Check(PyTuple_GET_ITEM(pair, 0)) ||
            !(PyBytes_Check(PyTuple_GET_ITEM(pair, 1)) || PyLong_Check(PyTuple_GET_ITEM(pair, 1))))
            return false;
    }
    return true;
}

PyObject *fm_encode_rows(Table *table, PyObject *args, void (*write)(struct fm_encoding *, const struct fm_row *))
{
    struct fm_encoding encoding = {.table = table};
    Py_ssize_t first;
    unsigned kind;
    unsigned long long now_ns = 0;
    if (!PyArg_ParseTuple(args, "nIO!Id|K", &first, &kind, &PyTuple_Type, &encoding.labels, &encoding.column,
                          &encoding.divisor, &now_ns))
        return NULL;
    if (kind > FM_KIND_HISTOGRAM || (kind == FM_KIND_HISTOGRAM) != table->is_histogram ||
        !are_labels(encoding.labels) || encoding.column >= table->value_count - (kind == FM_KIND_SUMMARY))
        return PyErr_Format(PyExc_ValueError, "this table cannot be written so");
    encoding.kind = (enum fm_metric_kind)kind;
    encoding.now_ns = now_ns;
    struct fm_side *sides = table->is_histogram ? calloc(2, sizeof *sides) : NULL;
    if (table->is_histogram && !sides)
        return PyErr_NoMemory();
    encoding.negative = sides;
    encoding.positive = sides ? sides + 1 : NULL;
    size_t at = (size_t)first;
    for (; at < table->count && encoding.out.length < FM_PIECE_BYTES && !encoding.out.has_failed; at++) {
        if (sides)
            spread(&encoding, fm_row_at(table, at));
        write(&encoding, fm_row_at(table, at));
    }
    free(sides);
    return fm_piece_of(&encoding.out, at);
}
