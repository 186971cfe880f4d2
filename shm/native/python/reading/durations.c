#include "python/reading/durations.h"

#define BUCKETS 1024
#define UNKNOWN 0
#define SHORTEST 1
#define ONE_SECOND 321 /* the bucket that ends there */
#define MOST ((UINT64_C(1) << 53) - 1)
#define LONGEST_TOKEN 8

/* Only the buckets before `end` have been set, so that a short value is not charged for them all. */
struct counts {
    unsigned end;
    uint64_t of[BUCKETS];
};

static void add_to(struct counts *counts, unsigned bucket, uint64_t calls, bool subtracts)
{
    if (bucket >= counts->end) {
        memset(counts->of + counts->end, 0, (bucket + 1 - counts->end) * sizeof *counts->of);
        counts->end = bucket + 1;
    }
    uint64_t *count = &counts->of[bucket], room = subtracts ? *count : MOST - *count;
    calls = calls < room ? calls : room;
    *count += subtracts ? -calls : calls;
}

static bool add_packed(struct counts *counts, PyObject *packed, bool subtracts)
{
    char *bytes;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(packed, &bytes, &length))
        return false;
    uint64_t bucket = 0, token = 0;
    unsigned shift = 0;
    Py_ssize_t at = 0;
    for (; at < length && bucket < BUCKETS && shift < 7 * LONGEST_TOKEN; at++) {
        token |= (uint64_t)(bytes[at] & 0x7f) << shift;
        shift += 7;
        if (bytes[at] & 0x80)
            continue;
        if (!(token & 1))
            add_to(counts, (unsigned)bucket, token / 2, subtracts);
        bucket += token & 1 ? token / 2 + 1 : 1;
        token = shift = 0;
    }
    if (at < length || shift)
        PyErr_SetString(PyExc_ValueError, "the durations are malformed");
    return at == length && !shift;
}

static char *put_token(char *end, uint64_t token)
{
    for (; token > 0x7f; token >>= 7)
        *end++ = (char)(token | 0x80);
    *end++ = (char)token;
    return end;
}

static PyObject *packed(const struct counts *counts)
{
    char bytes[BUCKETS * LONGEST_TOKEN], *end = bytes;
    for (unsigned bucket = 0, next = 0; bucket < counts->end; bucket++) {
        if (!counts->of[bucket])
            continue;
        if (bucket > next)
            end = put_token(end, 2 * (bucket - next) - 1);
        end = put_token(end, 2 * counts->of[bucket]);
        next = bucket + 1;
    }
    return PyBytes_FromStringAndSize(bytes, end - bytes);
}

PyObject *fm_pack_durations(const void *words, size_t word_count, uint64_t calls)
{
    struct counts counts;
    counts.end = 0;
    uint64_t known = 0, word;
    for (size_t i = 0; i < word_count; i++) {
        memcpy(&word, (const char *)words + i * sizeof word, sizeof word);
        int bucket = (int)fm_number_in(fm_key_in(word)) - FM_ZERO_BUCKET - FM_INDEX_SHIFT + ONE_SECOND;
        add_to(&counts, bucket < SHORTEST ? SHORTEST : bucket < BUCKETS ? bucket : UNKNOWN, fm_count_in(word), false);
        known += fm_count_in(word);
    }
    add_to(&counts, UNKNOWN, calls > known ? calls - known : 0, false);
    return packed(&counts);
}

static PyObject *pack_durations(PyObject *module, PyObject *args)
{
    const char *fine;
    Py_ssize_t length;
    unsigned long long calls;
    if (!PyArg_ParseTuple(args, "y#K", &fine, &length, &calls))
        return NULL;
    return fm_pack_durations(fine, (size_t)length / sizeof(uint64_t), calls);
}

static PyObject *add_durations(PyObject *module, PyObject *given)
{
    struct counts counts;
    counts.end = 0;
    PyObject *parts = PySequence_Tuple(given);
    for (Py_ssize_t at = 0; parts && at < PyTuple_GET_SIZE(parts); at++)
        if (!add_packed(&counts, PyTuple_GET_ITEM(parts, at), false))
            Py_CLEAR(parts);
    if (!parts)
        return NULL;
    Py_DECREF(parts);
    return packed(&counts);
}

static PyObject *subtract_durations(PyObject *module, PyObject *args)
{
    struct counts counts;
    counts.end = 0;
    PyObject *whole, *part;
    bool is_well = PyArg_ParseTuple(args, "OO", &whole, &part) && add_packed(&counts, whole, false) &&
                   add_packed(&counts, part, true);
    return is_well ? packed(&counts) : NULL;
}

PyMethodDef fm_durations_functions[] = {
    {"pack_durations", pack_durations, METH_VARARGS, NULL},
    {"add_durations", add_durations, METH_O, NULL},
    {"subtract_durations", subtract_durations, METH_VARARGS, NULL},
    {0},
};
