/* Copy out the app's own metrics. */
#include "python/reading/reading.h"
#include "core/samples/gauges.h"
#include "core/samples/samples.h"

#include <stdlib.h>

struct reader {
    PyObject *wanted; /* a definition, or None for all */
    unsigned long long without;
    uint32_t alive[256]; /* spares a system call for every gauge's value */
    struct fm_gauge_judge judge;
    struct fm_words fine; /* of the sample that was read last */
};

static PyObject *bytes_of(struct fm_text text)
{
    return PyBytes_FromStringAndSize(text.bytes, (Py_ssize_t)text.length);
}

static bool is_alive(const struct fm_segment *segment, struct reader *reader, uint32_t holder)
{
    uint32_t *known = &reader->alive[holder % Py_ARRAY_LENGTH(reader->alive)];
    if (holder && *known != holder && fm_owner_is_alive(segment, holder))
        *known = holder;
    return holder && *known == holder;
}

struct found {
    struct fm_family *family;
    struct fm_sample *sample;
    struct fm_text key, labels;
    struct fm_source source;
    bool is_in_a_gauge; /* a part of a sample that has no values itself */
};

static void keep_word(void *list, uint64_t word) { fm_words_add(list, word); }

/* Add the fine buckets to the classic ones, as fine.c tells. A word that fits none is dropped. */
static void read_fine(struct reader *reader, struct fm_sample *sample, size_t cells, double *values)
{
    struct fm_words *fine = &reader->fine;
    fm_fine_walk(reader->judge.segment, fm_fine_of_sample(sample), &(struct fm_fine_walk){keep_word, NULL, fine});
    double sums[FM_MOST_CELLS];
    size_t kept = 0;
    memset(sums, 0, cells * sizeof *sums);
    for (size_t i = 0; i < fine->count; i++) {
        uint32_t key = fm_key_in(fine->words[i]);
        if (fm_classic_in(key) + 1 < cells && fm_number_in(key))
            sums[fm_classic_in(key) + 1] += (double)fm_count_in(fine->words[kept++] = fine->words[i]);
    }
    fine->count = kept;
    for (size_t i = 1; i < cells; i++)
        if (sample->record.kind == FM_SAMPLE)
            values[i] += sums[i];
        else if (values[i] < sums[i])
            values[i] = sums[i];
}

/* How many values it has, or -1 if it is a gauge's that have ended. */
static int copy_values(struct reader *reader, const struct found *found, bool alive, double *values)
{
    size_t cells = fm_cells_of(found->sample, found->key);
    reader->fine.count = 0;
    if (found->is_in_a_gauge && cells == FM_GAUGE_LANE_CELLS)
        return fm_gauge_read(&reader->judge, found->family, found->sample, alive, values) ? FM_GAUGE_CELLS : -1;
    if (found->is_in_a_gauge && cells && fm_gauge_has_ended(&reader->judge, found->family, 0))
        return -1;
    cells = cells < FM_MOST_CELLS ? cells : FM_MOST_CELLS;
    for (size_t i = 0; i < cells; i++)
        values[i] = fm_load(&found->sample->cell[i]);
    if (cells && fm_load(&found->sample->fine))
        read_fine(reader, found->sample, cells, values);
    return (int)cells;
}

/* None if it has nothing to show. What was carried over ranks below all that was written here. */
static PyObject *sample_row(const struct fm_segment *segment, struct reader *reader, const struct found *found)
{
    /* The holder first: a new one sets the values before its name, so a dead one's are never taken for live. */
    struct fm_sample *sample = found->sample;
    bool alive = is_alive(segment, reader, fm_load(&sample->holder));
    double numbers[FM_MOST_CELLS];
    int cells = copy_values(reader, found, alive, numbers);
    if (cells < 0)
        Py_RETURN_NONE;
    uint64_t rank = fm_load(&sample->record.tag) & ~FM_TAG_MARK;
    PyObject *values[FM_MOST_CELLS], *text = NULL;
    FM_STEADILY(segment) {
        struct fm_text stored_text = FM_TEXT("");
        struct fm_stored_text *stored = fm_text_of_part(segment, sample, &stored_text);
        Py_XSETREF(text, cells || stored ? bytes_of(stored_text) : Py_NewRef(Py_None));
        rank = stored ? stored->number : rank;
    }
    if (!text || text == Py_None)
        return text;
    for (int i = 0; i < cells; i++)
        values[i] = PyFloat_FromDouble(numbers[i]);
    return ROW(NULL, bytes_of(found->labels), COUNT((uint16_t)found->source.detail),
               COUNT(found->source.segment ? 0 : rank), PyBool_FromLong(alive),
               fm_make_row(NULL, values, (size_t)cells), text, PyLong_FromLongLong(fm_load(&sample->born_ms)),
               fm_words_row(&reader->fine));
}

static bool add_row(const struct fm_segment *segment, struct reader *reader, const struct fm_listed *listed,
                    PyObject *families)
{
    struct fm_text definition;
    struct found found = {.labels = FM_TEXT("")};
    struct fm_sample *sample = found.sample = fm_listed_record(segment, listed, &found.key);
    if (sample && listed->kind == FM_PART)
        found.source = fm_source_in(found.key);
    if (!sample || !(found.family = fm_follow(segment, sample->family, FM_FAMILY, &definition)) ||
        (reader->without && found.source.segment == reader->without) ||
        (PyBytes_Check(reader->wanted) && !fm_same_text(definition, (struct fm_text){PyBytes_AS_STRING(reader->wanted),
                                                                                     (size_t)Py_SIZE(reader->wanted)})))
        return true;
    if (listed->kind == FM_SAMPLE) {
        found.labels = found.key;
    } else if (!fm_same_ref(sample->record.owner, sample->family)) {
        struct fm_sample *whole = fm_follow(segment, sample->record.owner, FM_SAMPLE, &found.labels);
        if (!whole)
            return true;
        found.is_in_a_gauge = !fm_cells_of(whole, found.labels);
    }

    struct fm_ref owner = sample->record.owner;
    PyObject *name = bytes_of(definition), *empty = PyList_New(0);
    PyObject *row = sample_row(segment, reader, &found);
    /* It can be removed, and its memory used again, at any time. */
    atomic_thread_fence(memory_order_acquire);
    bool counts =
        row && row != Py_None && fm_listed_record(segment, listed, NULL) && fm_follow(segment, owner, 0, NULL);
    PyObject *rows = counts && name && empty ? PyDict_SetDefault(families, name, empty) : NULL;
    if (rows)
        PyList_Append(rows, row);
    Py_XDECREF(row);
    Py_XDECREF(empty);
    Py_XDECREF(name);
    return !PyErr_Occurred();
}

static PyObject *read_all(const struct fm_segment *segment, const struct fm_listing *listing, void *reader)
{
    PyObject *families = PyDict_New();
    for (size_t i = 0; families && i < listing->count; i++) {
        const struct fm_listed *listed = &listing->records[i];
        if (listed->standing == FM_SHOWN && (listed->kind == FM_SAMPLE || listed->kind == FM_PART) &&
            !add_row(segment, reader, listed, families))
            Py_CLEAR(families);
    }
    return families;
}

static PyObject *read_samples(Segment *self, PyObject *args)
{
    struct reader reader = {.judge = {&self->core}};
    if (!PyArg_ParseTuple(args, "O|K", &reader.wanted, &reader.without))
        return NULL;
    PyObject *families = fm_read_table(self, FM_OWN, 0, read_all, &reader);
    free(reader.fine.words);
    return families;
}

static PyObject *read_each_familys_declarers(const struct fm_segment *segment, const struct fm_listing *listing,
                                             void *unused)
{
    PyObject *families = PyDict_New();
    for (size_t i = 0; families && i < listing->count; i++) {
        const struct fm_listed *listed = &listing->records[i];
        struct fm_text definition;
        struct fm_family *family = listed->kind == FM_FAMILY ? fm_listed_record(segment, listed, &definition) : NULL;
        if (!family)
            continue;
        PyObject *name = bytes_of(definition);
        PyObject *row = ROW(NULL, COUNT(fm_load(&family->keeper)), COUNT(fm_load(&family->newest)));
        if (!name || !row || PyDict_SetItem(families, name, row))
            Py_CLEAR(families);
        Py_XDECREF(name);
        Py_XDECREF(row);
    }
    return families;
}

static PyObject *read_declarers(Segment *self, PyObject *unused)
{
    return fm_read_table(self, FM_OWN, 0, read_each_familys_declarers, NULL);
}

static PyObject *read_deployments(Segment *self, PyObject *unused)
{
    PyObject *alive = PySet_New(NULL);
    for (uint32_t lane = 0; alive && lane < fm_lanes_used(&self->core); lane++) {
        PyObject *deployment = COUNT(fm_load(&fm_lane(&self->core, lane)->deployment));
        int is_known = deployment ? PySet_Contains(alive, deployment) : -1;
        if (is_known < 0 || (!is_known && fm_lane_is_alive(&self->core, lane) && PySet_Add(alive, deployment)))
            Py_CLEAR(alive);
        Py_XDECREF(deployment);
    }
    return alive;
}

PyMethodDef fm_sample_methods[] = {
    {"read_samples", FM_METHOD(read_samples), METH_VARARGS, NULL},
    {"read_declarers", FM_METHOD(read_declarers), METH_NOARGS, NULL},
    {"read_deployments", FM_METHOD(read_deployments), METH_NOARGS, NULL},
    {0},
};
