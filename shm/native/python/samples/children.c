/* prometheus_client keeps children in a dict by tuple, which apps and tests also change directly. Making, hashing and
 * comparing a tuple is half of labels(). So a table of our own hints at where in the dict a key was last seen.
 *
 * It holds no object and is never told of a change. PyDict_Next() checks its position against the dict's size, and a
 * hint counts only if it still leads to the key. Without a GIL, another thread could free what that lends.
 */
#include "python/samples/children.h"
#include "python/support/text.h"

#ifdef Py_GIL_DISABLED
#define USES_HINTS false
#else
#define USES_HINTS true
#endif

#define FEWEST_MISSES 8

/* False unless all are exact strs. */
static inline bool hash_texts(PyObject *const *texts, Py_ssize_t count, uint32_t *hash)
{
    uint64_t sum = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyUnicode_CheckExact(texts[i]))
            return false;
        sum = (sum + fm_hash_of_name(texts[i])) * UINT64_C(0x9e3779b97f4a7c15);
    }
    *hash = (uint32_t)(sum >> 32);
    return true;
}

static inline bool is_key_of(PyObject *key, PyObject *const *texts, Py_ssize_t count)
{
    if (!PyTuple_CheckExact(key) || PyTuple_GET_SIZE(key) != count)
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!fm_same(texts[i], PyTuple_GET_ITEM(key, i)))
            return false;
    return true;
}

static void renew_hints(struct fm_children *self, PyObject *dict)
{
    size_t size = 4;
    while (size < 2 * (size_t)PyDict_GET_SIZE(dict))
        size *= 2;
    PyMem_Free(self->hints);
    *self = (struct fm_children){PyMem_Calloc(size, sizeof *self->hints), size - 1, 0};
    PyObject *key;
    uint32_t hash;
    for (Py_ssize_t after = 0; self->hints && PyDict_Next(dict, &after, &key, NULL);) {
        if (!PyTuple_CheckExact(key) || !hash_texts(&PyTuple_GET_ITEM(key, 0), PyTuple_GET_SIZE(key), &hash))
            continue;
        size_t at = hash;
        while (self->hints[at & self->mask].after)
            at++;
        self->hints[at & self->mask] = (struct fm_hint){hash, (uint32_t)after};
    }
}

static PyObject *find_by_tuple(struct fm_children *self, PyObject *dict, PyObject *const *texts, Py_ssize_t count)
{
    PyObject *key = PyTuple_New(count), *child = NULL;
    for (Py_ssize_t i = 0; key && i < count; i++)
        PyTuple_SET_ITEM(key, i, Py_NewRef(texts[i]));
    if (key)
#ifdef Py_GIL_DISABLED
        PyDict_GetItemRef(dict, key, &child);
#else
        child = Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
    Py_XDECREF(key);
    /* So seldom that it costs less than the misses did. */
    if (USES_HINTS && child && ++self->misses >= FEWEST_MISSES + (size_t)PyDict_GET_SIZE(dict) / 2)
        renew_hints(self, dict);
    return child;
}

FM_ALWAYS_INLINE PyObject *find_by_hint(const struct fm_children *self, PyObject *dict, PyObject *const *texts,
                                        Py_ssize_t count)
{
    uint32_t hash;
    if (!USES_HINTS || !self->hints || !hash_texts(texts, count, &hash))
        return NULL;
    for (size_t at = hash; self->hints[at & self->mask].after; at++) {
        struct fm_hint hint = self->hints[at & self->mask];
        Py_ssize_t position = hint.after - 1;
        PyObject *key, *child;
        if (hint.hash == hash && PyDict_Next(dict, &position, &key, &child) && is_key_of(key, texts, count))
            return Py_NewRef(child);
    }
    return NULL;
}

FM_NEVER_INLINE PyObject *find_as_texts(struct fm_children *self, PyObject *dict, PyObject *const *values,
                                        Py_ssize_t count)
{
    PyObject *texts[FM_MOST_LABELS], *child = NULL;
    Py_ssize_t made = 0;
    Py_INCREF(dict); /* a __str__ or a finalizer can replace it */
    while (made < count && (texts[made] = PyObject_Str(values[made])))
        made++;
    if (made && made == count && !(child = find_by_hint(self, dict, texts, count)))
        child = find_by_tuple(self, dict, texts, count);
    while (made)
        Py_DECREF(texts[--made]);
    Py_DECREF(dict);
    return child;
}

PyObject *fm_child(struct fm_children *self, PyObject *dict, PyObject *const *values, Py_ssize_t count)
{
    PyObject *child = find_by_hint(self, dict, values, count);
    return child ? child : find_as_texts(self, dict, values, count);
}
