#include "python/reading/tally.h"
#include "core/calls/exemplars.h"

bool fm_tally_begin(struct fm_tally *tally, const struct fm_segment *segment, PyObject *make)
{
    static const unsigned labels[] = {4, 5, 5, 3, 2}, values[] = {4, 1, 1, 1, 2};
    PyObject *given = tally->given = PyObject_CallNoArgs(make);
    if (!given || !PyTuple_Check(given) || PyTuple_GET_SIZE(given) != FM_TALLY_TABLES)
        return given && PyErr_Format(PyExc_TypeError, "expected a tuple of tables");
    for (int i = 0; i < FM_TALLY_TABLES; i++) {
        if (!fm_is_table_of(PyTuple_GET_ITEM(given, i), labels[i], values[i]))
            return false;
        tally->tables[i] = (Table *)PyTuple_GET_ITEM(given, i);
    }
    return tally->tables[FM_BY_TIMING]->bound_count == segment->settings.bound_count ||
           PyErr_Format(PyExc_ValueError, "expected the segment's bounds");
}

static void put_place(Table *table, const struct fm_names *names)
{
    fm_table_put(table, names->resource);
    fm_table_put(table, names->inbound ? FM_TEXT("true") : FM_TEXT("false"));
}

static void put_call(Table *table, const struct fm_names *names)
{
    put_place(table, names);
    fm_table_put(table, names->origin);
    fm_table_put(table, names->request_code);
}

static void add_codes(Table *table, const struct fm_read_series *read, const struct fm_code_totals *codes)
{
    for (const struct fm_code_total *code = codes->of; code < codes->of + codes->count; code++) {
        if (code->calls) {
            put_call(table, &read->names);
            fm_table_put(table, (struct fm_text){code->text, code->length});
            fm_table_add(table, &(double){(double)code->calls}, read->totals.born_ms, true);
        }
    }
}

static struct fm_row *add_durations(Table *table, const struct fm_read_series *read, bool may_make)
{
    double classic[FM_MAX_BOUNDS + 1];
    for (size_t bucket = 0; bucket <= table->bound_count; bucket++)
        classic[bucket] = (double)read->totals.buckets[bucket];
    put_place(table, &read->names);
    fm_table_put(table, read->names.request_code);
    struct fm_row *row = fm_table_add(table, &(double){(double)read->totals.ticks}, read->totals.born_ms, may_make);
    if (row)
        fm_table_count(table, row, classic, read->fine);
    return row;
}

static void put_id(Table *table, struct fm_text name, const unsigned char *bytes, size_t size)
{
    char digits[32];
    for (size_t i = 0; i < 2 * size; i++)
        digits[i] = "0123456789abcdef"[i % 2 ? bytes[i / 2] & 15 : bytes[i / 2] >> 4];
    fm_table_put(table, name);
    fm_table_put(table, (struct fm_text){digits, 2 * size});
}

static void add_exemplars(Table *table, struct fm_row *row, const struct fm_segment *segment, struct fm_series *series)
{
    struct fm_traced_call call;
    for (unsigned bucket = 0; bucket <= table->bound_count; bucket++) {
        if (fm_exemplar_read(segment, series, bucket, &call)) {
            put_id(table, FM_TEXT("trace_id"), call.trace, 16);
            put_id(table, FM_TEXT("span_id"), call.trace + 16, 8);
            fm_table_exemplify(table, row, bucket, (double)call.elapsed / 1e9,
                               (double)(call.ended / FM_MILLISECOND) / 1e3);
        }
    }
}

void fm_tally_add(struct fm_tally *tally, const struct fm_segment *segment, const struct fm_read_series *read)
{
    Table **tables = tally->tables;
    const struct fm_totals *totals = &read->totals;
    double figures[] = {(double)totals->failed, (double)read->abandoned, (double)read->received, (double)read->sent};
    put_call(tables[FM_BY_CALL], &read->names);
    fm_table_add(tables[FM_BY_CALL], figures, totals->born_ms, true);
    add_codes(tables[FM_BY_RESPONSE], read, &totals->codes);
    add_codes(tables[FM_BY_REFUSAL], read, &totals->refusals);
    put_place(tables[FM_BY_PLACE], &read->names);
    fm_table_add(tables[FM_BY_PLACE], (double[]){(double)read->in_flight, 0}, 0, true);
    struct fm_row *row = add_durations(tables[FM_BY_TIMING], read, true);
    if (row && fm_load(&fm_first_stripe(read->series)->exemplars))
        add_exemplars(tables[FM_BY_TIMING], row, segment, read->series);
}

void fm_tally_add_retired(struct fm_tally *tally, const struct fm_read_series *read)
{
    add_durations(tally->tables[FM_BY_TIMING], read, false);
}

bool fm_tally_is_whole(const struct fm_tally *tally)
{
    for (int i = 0; i < FM_TALLY_TABLES; i++)
        if (!fm_table_is_whole(tally->tables[i]))
            return false;
    return true;
}
