/* Copy out the app's own metrics. */
#include "python/reading/reading.h"
#include "python/tables/type.h"
#include "core/samples/gauges.h"
#include "core/samples/samples.h"

#include <stdlib.h>

struct reader {
    PyObject *wanted; /* a definition, or None for all */
    unsigned long long without;
    uint32_t alive[256]; /* spares a system call for every gauge's value */
    struct fm_gauge_judge judge;
    struct fm_words fine; /* of the sample that was read last */
    PyObject *table_for;
    struct known_family {
        struct fm_ref ref;
        PyObject *entry; /* borrowed from the result; NULL if it is not wanted */
    } known[64];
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

/* Give a key's label values, if it is a JSON list of that many texts with nothing to unescape. */
static bool put_plain_labels(Table *table, struct fm_text key)
{
    const char *at = key.bytes, *end = key.bytes + key.length, *quote;
    unsigned count = table->label_count - (table->merge == FM_MERGE_BY_LANE);
    bool is_plain = key.length >= 2 && *at++ == '[' && *--end == ']' && !memchr(at, '\\', (size_t)(end - at));
    for (unsigned i = 0; is_plain && i < count; i++) {
        if (i && (is_plain = at < end && *at++ == ','))
            at += at < end && *at == ' ';
        is_plain = is_plain && at < end && *at++ == '"' && (quote = memchr(at, '"', (size_t)(end - at)));
        if (is_plain) {
            fm_table_put(table, (struct fm_text){at, (size_t)(quote - at)});
            at = quote + 1;
        }
    }
    if (!is_plain || at != end)
        fm_table_cancel(table);
    return is_plain && at == end;
}

/* It can be removed, and its memory used again, at any time. */
static bool is_still_there(const struct fm_segment *segment, const struct fm_listed *listed, struct fm_ref owner)
{
    atomic_thread_fence(memory_order_acquire);
    return fm_listed_record(segment, listed, NULL) && fm_follow(segment, owner, 0, NULL);
}

/* None if it has nothing to show. */
static PyObject *sample_row(const struct fm_segment *segment, const struct found *found,
                            const struct fm_sample_values *read)
{
    uint64_t rank = read->rank;
    PyObject *values[FM_MOST_CELLS], *text = NULL;
    FM_STEADILY(segment) {
        struct fm_text stored_text = FM_TEXT("");
        struct fm_stored_text *stored = fm_text_of_part(segment, found->sample, &stored_text);
        Py_XSETREF(text, read->count || stored ? bytes_of(stored_text) : Py_NewRef(Py_None));
        rank = stored && !found->source.segment ? stored->number : rank;
    }
    if (!text || text == Py_None)
        return text;
    for (size_t i = 0; i < read->count; i++)
        values[i] = PyFloat_FromDouble(read->cells[i]);
    return ROW(NULL, bytes_of(found->labels), COUNT(read->variant), COUNT(rank), PyBool_FromLong(read->is_alive),
               fm_make_row(NULL, values, read->count), text, PyLong_FromLongLong(read->born_ms),
               fm_words_row(read->fine));
}

/* The family's table or None, its rows, and its declarers. NULL if it is not wanted, or on an error. */
static PyObject *entry_for(struct reader *reader, struct fm_family *family, struct fm_text definition,
                           PyObject *families)
{
    if (PyBytes_Check(reader->wanted) && !fm_same_text(definition, fm_text_in(reader->wanted)))
        return NULL;
    PyObject *name = bytes_of(definition), *entry = name ? PyDict_GetItemWithError(families, name) : NULL;
    if (!entry && !PyErr_Occurred()) {
        uint64_t keeper = fm_load(&family->keeper), newest = fm_load(&family->newest);
        PyObject *table =
            reader->table_for == Py_None ? Py_NewRef(Py_None) : PyObject_CallOneArg(reader->table_for, name);
        PyObject *fresh = table ? Py_BuildValue("N[](KK)", table, keeper, newest) : NULL;
        entry = fresh && !PyDict_SetItem(families, name, fresh) ? fresh : NULL;
        Py_XDECREF(fresh);
    }
    Py_XDECREF(name);
    return entry;
}

static bool add_row(const struct fm_segment *segment, struct reader *reader, const struct fm_listed *listed,
                    PyObject *families)
{
    struct fm_text definition;
    struct found found = {.labels = FM_TEXT("")};
    struct fm_sample *sample = found.sample = fm_listed_record(segment, listed, &found.key);
    if (!sample || (listed->kind == FM_SAMPLE && !fm_has_cells(sample)))
        return true;
    struct fm_ref family = sample->family, owner = sample->record.owner;
    if (listed->kind == FM_PART)
        found.source = fm_source_in(found.key);
    if (!(found.family = fm_follow(segment, family, FM_FAMILY, &definition)) ||
        (reader->without && found.source.segment == reader->without))
        return true;
    struct known_family *known = &reader->known[family.tag % Py_ARRAY_LENGTH(reader->known)];
    if (!fm_same_ref(known->ref, family))
        *known = (struct known_family){family, entry_for(reader, found.family, definition, families)};
    if (!known->entry)
        return !PyErr_Occurred();
    if (listed->kind == FM_SAMPLE) {
        found.labels = found.key;
    } else if (!fm_same_ref(owner, family)) {
        struct fm_sample *whole = fm_follow(segment, owner, FM_SAMPLE, &found.labels);
        if (!whole)
            return true;
        found.is_in_a_gauge = !fm_cells_of(whole, found.labels);
    }

    /* The holder first: a new one sets the values before its name, so a dead one's are never taken for live. */
    bool alive = is_alive(segment, reader, fm_load(&sample->holder));
    double cells[FM_MOST_CELLS];
    int count = copy_values(reader, &found, alive, cells);
    if (count < 0)
        return true;
    /* What was carried over ranks below all that was written here. */
    struct fm_sample_values read = {(uint16_t)found.source.detail,
                                    found.source.segment ? 0 : listed->tag & ~FM_TAG_MARK,
                                    alive,
                                    cells,
                                    (size_t)count,
                                    fm_load(&sample->born_ms),
                                    &reader->fine};
    Table *table = (Table *)PyTuple_GET_ITEM(known->entry, 0);
    if (count && Py_IS_TYPE(table, &fm_table_type) && put_plain_labels(table, found.labels)) {
        if (!is_still_there(segment, listed, owner)) {
            fm_table_cancel(table);
            return true;
        }
        if (fm_table_add_sample(table, &read))
            return (!reader->fine.lacks_memory || PyErr_NoMemory()) && fm_table_is_whole(table);
    }
    PyObject *row = sample_row(segment, &found, &read);
    if (row && row != Py_None && is_still_there(segment, listed, owner))
        PyList_Append(PyTuple_GET_ITEM(known->entry, 1), row);
    Py_XDECREF(row);
    return !PyErr_Occurred();
}

static PyObject *read_all(const struct fm_segment *segment, const struct fm_listing *listing, void *wishes)
{
    struct reader *reader = wishes;
    memset(reader->known, 0, sizeof reader->known);
    PyObject *families = PyDict_New();
    for (size_t i = 0; families && i < listing->count; i++) {
        const struct fm_listed *listed = &listing->records[i];
        if (listed->standing == FM_SHOWN && (listed->kind == FM_SAMPLE || listed->kind == FM_PART) &&
            !add_row(segment, reader, listed, families))
            Py_CLEAR(families);
    }
    return families;
}

static PyObject *read_families(Segment *self, PyObject *wanted, PyObject *table_for, unsigned long long without,
                               long long used_since)
{
    struct reader reader = {.wanted = wanted, .without = without, .judge = {&self->core}, .table_for = table_for};
    PyObject *families = fm_read_table(self, FM_OWN, fm_stamp_of(&self->core, used_since), read_all, &reader);
    free(reader.fine.words);
    return families;
}

static PyObject *read_tables(Segment *self, PyObject *args)
{
    PyObject *wanted, *table_for;
    unsigned long long without;
    return PyArg_ParseTuple(args, "OOK", &wanted, &table_for, &without)
               ? read_families(self, wanted, table_for, without, 0)
               : NULL;
}

static PyObject *read_samples(Segment *self, PyObject *args)
{
    PyObject *wanted, *name, *entry;
    unsigned long long without = 0;
    long long used_since = 0;
    PyObject *families = PyArg_ParseTuple(args, "O|KL", &wanted, &without, &used_since)
                             ? read_families(self, wanted, Py_None, without, used_since)
                             : NULL;
    PyObject *rows = families ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0; rows && PyDict_Next(families, &at, &name, &entry);)
        if (PyList_GET_SIZE(PyTuple_GET_ITEM(entry, 1)) && PyDict_SetItem(rows, name, PyTuple_GET_ITEM(entry, 1)))
            Py_CLEAR(rows);
    Py_XDECREF(families);
    return rows;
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
    {"read_tables", FM_METHOD(read_tables), METH_VARARGS, NULL},
    {"read_declarers", FM_METHOD(read_declarers), METH_NOARGS, NULL},
    {"read_deployments", FM_METHOD(read_deployments), METH_NOARGS, NULL},
    {0},
};
