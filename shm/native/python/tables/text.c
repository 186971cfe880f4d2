/* Lines of Prometheus's text format and of OpenMetrics. _formats/text.py spells the names. */
#include "python/tables/formats.h"

#include <math.h>

#define LONGEST_NUMBER 40

struct line {
    struct fm_text head, middle, tail;
    unsigned position;
    int is_bucket, has_exemplar;
};

static char *write_whole(char *end, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    while (first < digits + sizeof digits)
        *end++ = *first++;
    return end;
}

static char *write_text(char *end, struct fm_text text)
{
    return (char *)memcpy(end, text.bytes, text.length) + text.length;
}

/* As prometheus_client does: Python's own spelling, but Go's from a million on. */
static char *write_shortest(char *end, double value)
{
    char *digits = PyOS_double_to_string(value, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
    if (!digits)
        return NULL;
    size_t length = strlen(digits), dot = strcspn(digits, ".");
    if (value > 0 && dot > 6 && dot < length) {
        memmove(digits + 2, digits + 1, dot - 1);
        digits[1] = '.';
        while (digits[length - 1] == '0')
            length--;
        end = write_text(end, (struct fm_text){digits, length == 2 ? 1 : length});
        end = write_whole(write_text(end, dot > 10 ? FM_TEXT("e+") : FM_TEXT("e+0")), dot - 1);
    } else {
        end = write_text(end, (struct fm_text){digits, length});
    }
    PyMem_Free(digits);
    return end;
}

static char *write_number(char *end, double value, bool as_float)
{
    if (!signbit(value) && value < (as_float ? 1e6 : 1e16) && value == (double)(int64_t)value)
        return write_text(write_whole(end, (uint64_t)value), as_float ? FM_TEXT(".0") : FM_TEXT(""));
    if (!isfinite(value))
        return write_text(end, isnan(value) ? FM_TEXT("NaN") : value > 0 ? FM_TEXT("+Inf") : FM_TEXT("-Inf"));
    /* Most sums of durations have few decimals, and finding the shortest spelling of any number is slow. */
    uint64_t nanos = value >= (as_float ? 1e-4 : 0) && value < 1e6 ? (uint64_t)(value * 1e9 + 0.5) : 0;
    if (!nanos || (double)nanos / 1e9 != value)
        return write_shortest(end, value);
    char *point = write_whole(end, nanos / 1000000000);
    end = write_whole(point, 1000000000 + nanos % 1000000000);
    *point = '.';
    while (end[-1] == '0')
        end--;
    return end;
}

static void write_escaped(struct fm_buffer *out, struct fm_text text)
{
    char *end = fm_reserve(out, 2 * text.length);
    for (size_t i = 0; end && i < text.length; i++) {
        char byte = text.bytes[i];
        if (byte == '\\' || byte == '"' || byte == '\n')
            *end++ = '\\';
        *end++ = byte == '\n' ? 'n' : byte;
    }
    if (end)
        out->length = (size_t)(end - out->bytes);
}

static void add_number(struct fm_buffer *out, double value, bool as_float)
{
    char *end = fm_reserve(out, LONGEST_NUMBER);
    if (end && (end = write_number(end, value, as_float)))
        out->length = (size_t)(end - out->bytes);
    out->has_failed |= !end;
}

static void write_name(struct fm_buffer *out, struct fm_text name)
{
    for (size_t i = 0; i < name.length || !i; i++) {
        bool is_plain = name.length && (i ? Py_ISALNUM(name.bytes[i]) : Py_ISALPHA(name.bytes[i]));
        fm_write(out, is_plain ? (struct fm_text){name.bytes + i, 1} : FM_TEXT("_"));
    }
}

static void write_exemplar(struct fm_buffer *out, const Table *table, const struct fm_row_exemplar *exemplar)
{
    fm_write(out, FM_TEXT(" # {"));
    for (struct fm_texts rest = exemplar->labels; rest.length;) {
        write_name(out, fm_next_text(table, &rest));
        fm_write(out, FM_TEXT("=\""));
        write_escaped(out, fm_next_text(table, &rest));
        fm_write(out, rest.length ? FM_TEXT("\",") : FM_TEXT("\""));
    }
    fm_write(out, FM_TEXT("} "));
    add_number(out, exemplar->value, true);
    char *time = PyOS_double_to_string(exemplar->time, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
    fm_write(out, FM_TEXT(" "));
    if (time)
        fm_write(out, (struct fm_text){time, strlen(time)});
    out->has_failed |= !time;
    PyMem_Free(time);
}

/* The pieces are bytes, and the columns of the labels to put between them. */
static void spell(struct fm_buffer *out, const Table *table, const struct fm_row *row, PyObject *pieces)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pieces); i++) {
        PyObject *piece = PyTuple_GET_ITEM(pieces, i);
        if (PyBytes_Check(piece))
            fm_write(out, fm_text_in(piece));
        else
            write_escaped(out, fm_label_of(table, row, (uint16_t)PyLong_AsUnsignedLongMask(piece)));
    }
}

static struct line *read_lines(const Table *table, PyObject *given)
{
    struct line *lines = PyMem_Calloc((size_t)PyTuple_GET_SIZE(given) + 1, sizeof *lines);
    for (Py_ssize_t i = 0; lines && i < PyTuple_GET_SIZE(given); i++) {
        struct line *line = &lines[i];
        PyObject *head, *middle, *tail;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(given, i), "SSSIpp", &head, &middle, &tail, &line->position,
                              &line->is_bucket, &line->has_exemplar) ||
            line->position >= (line->is_bucket ? table->bound_count + 1 : table->value_count)) {
            PyMem_Free(lines);
            return (void *)PyErr_Format(PyExc_ValueError, "this table cannot have such a line");
        }
        line->head = fm_text_in(head);
        line->middle = fm_text_in(middle);
        line->tail = fm_text_in(tail);
    }
    return lines ? lines : (void *)PyErr_NoMemory();
}

PyObject *fm_table_text(Table *table, PyObject *args)
{
    Py_ssize_t first;
    PyObject *before, *after, *given;
    double divisor, cumulative[FM_MOST_CELLS];
    int as_floats;
    if (!PyArg_ParseTuple(args, "nO!O!O!dp", &first, &PyTuple_Type, &before, &PyTuple_Type, &after, &PyTuple_Type,
                          &given, &divisor, &as_floats))
        return NULL;
    struct line *lines = read_lines(table, given);
    if (!lines)
        return NULL;
    struct fm_buffer out = {0}, labels = {0};
    size_t at = (size_t)first;
    fm_reserve(&out, table->count > 16 ? FM_PIECE_BYTES + 8192 : 0);
    for (; at < table->count && out.length < FM_PIECE_BYTES && !out.has_failed; at++) {
        const struct fm_row *row = fm_row_at(table, at);
        labels.length = 0;
        spell(&labels, table, row, before);
        size_t split = labels.length;
        spell(&labels, table, row, after);
        struct fm_text all = fm_written(&labels);
        fm_cumulate(table, row, cumulative);
        for (const struct line *line = lines; line->head.bytes; line++) {
            char *end = fm_reserve(&out, line->head.length + line->middle.length + line->tail.length + all.length);
            if ((out.has_failed |= labels.has_failed))
                break;
            end = write_text(write_text(end, line->head), (struct fm_text){all.bytes, split});
            end = write_text(write_text(end, line->middle), (struct fm_text){all.bytes + split, all.length - split});
            out.length = (size_t)(write_text(end, line->tail) - out.bytes);
            add_number(&out, line->is_bucket ? cumulative[line->position] : row->values[line->position] / divisor,
                       as_floats);
            const struct fm_row_exemplar *exemplar =
                line->has_exemplar ? fm_exemplar_in(table, row, line->position) : NULL;
            if (exemplar)
                write_exemplar(&out, table, exemplar);
            fm_write(&out, FM_TEXT("\n"));
        }
    }
    free(labels.bytes);
    PyMem_Free(lines);
    out.has_failed |= PyErr_Occurred() != NULL;
    return fm_piece_of(&out, at);
}
