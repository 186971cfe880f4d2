/* Totals from an earlier segment are raised to what is given, in a remainder or part of that segment's own. So any
 * number of workers can carry the same ones over, and be killed doing it. Private totals have one carrier, and are
 * added. _segment/carrying.py decides what to carry and when.
 */
#include "python/segment/carrying.h"
#include "python/segment/attachment.h"
#include "python/support/text.h"
#include "core/calls/ring.h"
#include "core/limits/controls.h"
#include "core/limits/states.h"
#include "core/samples/samples.h"

#include <math.h>

struct load {
    unsigned long long from;
    void (*put)(const struct fm_segment *segment, const struct load *load, int64_t now);
    struct fm_names names;
    struct fm_totals totals;
    struct fm_words fine;
    long long born_ms;
    int of_timing;
    long long time;
    struct fm_text definition, text;
    struct fm_sample_shape shape;
    unsigned short variant;
    unsigned cells;
    double values[FM_MOST_CELLS];
    struct fm_state_name state;
};

/* This is called from the hooks that attach, so it takes the attachment as it is. */
static PyObject *put(const struct load *load)
{
    FM_LOCK
    Attachment *attachment = fm_here()->attachment;
    if (attachment && attachment->fork_count == *fm_fork_count) {
        const struct fm_segment *segment = &attachment->segment->core;
        fm_sweep_if_due(segment, &attachment->seat, fm_now(segment));
        fm_atomic64 *visit = fm_begin_visit(attachment);
        load->put(segment, load, fm_now(segment));
        fm_end_visit(attachment, visit);
    }
    FM_UNLOCK
    Py_RETURN_NONE;
}

static int name_from(PyObject *value, void *text)
{
    Py_ssize_t length;
    const char *bytes = PyUnicode_AsUTF8AndSize(value, &length);
    *(struct fm_text *)text = (struct fm_text){bytes, bytes && length < FM_NAME_BYTES ? (size_t)length : FM_NAME_BYTES};
    return bytes != NULL;
}

static int code_from(PyObject *value, void *text)
{
    int read = name_from(value, text);
    size_t *length = &((struct fm_text *)text)->length;
    *length = *length < FM_CODE_BYTES ? *length : FM_CODE_BYTES;
    return read;
}

/* The words stay the bytes object's. */
static int words_from(PyObject *value, void *list)
{
    if (!PyBytes_Check(value))
        return PyErr_Format(PyExc_TypeError, "expected the words of fine buckets") != NULL;
    *(struct fm_words *)list = (struct fm_words){(uint64_t *)PyBytes_AS_STRING(value), (size_t)Py_SIZE(value) / 8};
    return true;
}

static int codes_from(PyObject *rows, void *given)
{
    struct fm_code_totals *totals = given;
    if (!PyList_Check(rows))
        return PyErr_Format(PyExc_TypeError, "expected a list of codes") != NULL;
    for (totals->count = 0; totals->count < PyList_GET_SIZE(rows) && totals->count < Py_ARRAY_LENGTH(totals->of);) {
        struct fm_code_total *total = &totals->of[totals->count];
        struct fm_text text;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(rows, totals->count++), "O&KK", code_from, &text, &total->calls,
                              &total->reply_bytes))
            return false;
        memcpy(total->text, text.bytes, total->length = text.length);
    }
    return true;
}

/* A series that has had no event is not shown. The time is kept clear of the seconds that can still get a checkpoint.
 */
static void show(struct fm_series *series, int64_t second, int64_t now)
{
    uint64_t never = 0;
    int64_t latest = now / FM_SECOND - 1;
    if (series)
        fm_cas(&series->head, &never,
               fm_head(2 * (second > 0 && second < latest ? second
                            : latest > 0                  ? latest
                                                          : 1),
                       0));
}

static void put_series(const struct fm_segment *segment, const struct load *load, int64_t now)
{
    const struct fm_names *names = &load->names;
    bool adds = load->from == FM_FROM_PRIVATE_MEMORY;
    /* Several label sets can come to one overflow series, and each must be raised apart. */
    uint64_t labels = fm_hash(names->origin, fm_hash(names->request_code, fm_hash(names->resource, names->inbound)));
    struct fm_series *remainder = fm_remainder_for(
        segment, names, load->of_timing, (struct fm_source){load->from, adds ? 0 : labels}, fm_stamp(segment, now, 0));
    if (!remainder) {
        if (!load->of_timing)
            fm_note(segment, FM_TROUBLE_SERIES_OVERFLOW, 0);
        return;
    }
    fm_totals_write(segment, remainder, &load->totals, &load->fine, adds);
    show(fm_above(segment, remainder, FM_SERIES, NULL), load->time, now);
    show(remainder, load->time, now);
}

static PyObject *carry_series(PyObject *module, PyObject *args)
{
    struct load load = {.put = put_series};
    struct fm_names *names = &load.names;
    struct fm_totals *totals = &load.totals;
    PyObject *buckets;
    int inbound;
    if (!PyArg_ParseTuple(args, "Kp(O&pO&O&)O&O&LO&O&(KKKK)O!LO&", &load.from, &load.of_timing, name_from,
                          &names->resource, &inbound, name_from, &names->origin, code_from, &names->request_code,
                          name_from, &names->context, name_from, &names->parent, &load.time, codes_from, &totals->codes,
                          codes_from, &totals->refusals, &totals->failed, &totals->abandoned, &totals->request_bytes,
                          &totals->ticks, &PyList_Type, &buckets, &totals->born_ms, words_from, &load.fine))
        return NULL;
    names->inbound = inbound;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(buckets) && i <= FM_MAX_BOUNDS; i++)
        totals->buckets[i] = PyLong_AsUnsignedLongLongMask(PyList_GET_ITEM(buckets, i));
    return PyErr_Occurred() ? NULL : put(&load);
}

static void put_sample(const struct fm_segment *segment, const struct load *load, int64_t now)
{
    uint32_t stamp = fm_stamp(segment, now, 0);
    struct fm_family *family = fm_family_for(segment, load->definition, stamp);
    void *owner =
        family && load->shape.labels.length ? (void *)fm_sample_for(segment, family, load->shape, stamp, true) : family;
    struct fm_source source = {load->from, load->variant};
    struct fm_sample *part = owner ? fm_part_for(segment, family, owner, source, load->cells, true) : NULL;
    if (!part || (!load->cells && !fm_put_text(segment, part, load->variant, load->text)))
        fm_note(segment, FM_TROUBLE_LABEL_SET_OVERFLOW, 0);
    if (part)
        fm_lower(&part->born_ms, load->born_ms);
    for (size_t i = 0; part && load->cells && i < load->fine.count; i++)
        fm_fine_put(segment, fm_fine_of_sample(part), load->fine.words[i], load->from == FM_FROM_PRIVATE_MEMORY,
                    FM_MUST_GROW);
    for (unsigned i = 0; part && i < load->cells; i++) {
        double seen = fm_load(&part->cell[i]), value = load->values[i];
        if (load->from == FM_FROM_PRIVATE_MEMORY)
            fm_cell_add(&part->cell[i], value);
        else
            while (fabs(seen) < fabs(value) && !fm_cas(&part->cell[i], &seen, value)) {}
    }
}

static PyObject *carry_sample(PyObject *module, PyObject *args)
{
    struct load load = {.put = put_sample};
    Py_ssize_t definition, labels, text;
    PyObject *values;
    int is_lasting;
    if (!PyArg_ParseTuple(args, "Ky#Ipy#HO!y#LO&", &load.from, &load.definition.bytes, &definition, &load.shape.cells,
                          &is_lasting, &load.shape.labels.bytes, &labels, &load.variant, &PyTuple_Type, &values,
                          &load.text.bytes, &text, &load.born_ms, words_from, &load.fine))
        return NULL;
    if (PyTuple_GET_SIZE(values) > FM_MOST_CELLS || load.shape.cells > FM_MOST_CELLS)
        return PyErr_Format(PyExc_ValueError, "no sample has so many values");
    load.definition.length = (size_t)definition;
    load.shape.labels.length = (size_t)labels;
    load.shape.is_lasting = is_lasting;
    load.text.length = (size_t)text;
    for (; load.cells < PyTuple_GET_SIZE(values); load.cells++)
        load.values[load.cells] = PyFloat_AsDouble(PyTuple_GET_ITEM(values, load.cells));
    return PyErr_Occurred() ? NULL : put(&load);
}

static void put_breaker(const struct fm_segment *segment, const struct load *load, int64_t now)
{
    int64_t until = load->time > now / FM_MILLISECOND && load->time < INT64_MAX / FM_MILLISECOND
                        ? load->time * FM_MILLISECOND
                        : now;
    uint32_t stamp = fm_stamp(segment, until, fm_load(&segment->header->retire_after));
    struct fm_state *breaker = fm_state_for(segment, load->state, FM_IS_BREAKER, stamp, false);
    if (breaker)
        fm_breaker_inherit(breaker, load->time);
}

static PyObject *carry_breaker(PyObject *module, PyObject *args)
{
    struct load load = {.put = put_breaker};
    return PyArg_ParseTuple(args, "KKO&L", &load.state.salt, &load.state.fingerprint, name_from, &load.state.resource,
                            &load.time)
               ? put(&load)
               : NULL;
}

PyMethodDef fm_carrying_functions[] = {
    {"carry_series", carry_series, METH_VARARGS, NULL},
    {"carry_sample", carry_sample, METH_VARARGS, NULL},
    {"carry_breaker", carry_breaker, METH_VARARGS, NULL},
    {0},
};
