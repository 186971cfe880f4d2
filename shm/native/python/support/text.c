/* Names and codes: checked as arguments, and stored as valid UTF-8 of bounded length. */
#include "python/support/text.h"
#include "core/segment/index.h"

PyObject *fm_empty, *fm_default_context;

/* "~" and eight hex digits of the whole text's hash keep long names apart. */
#define SUFFIX_BYTES 9

PyObject *fm_as_name(PyObject *value, const char *what)
{
    if (PyUnicode_Check(value))
        return PyUnicode_FromObject(value);
    return PyErr_Format(PyExc_TypeError, "%s must be a str, not %.80s", what, Py_TYPE(value)->tp_name);
}

PyObject *fm_as_code(PyObject *value, const char *what)
{
    if (value == Py_None)
        return Py_NewRef(fm_empty);
    if (PyUnicode_Check(value))
        return PyUnicode_FromObject(value);
    if (!PyLong_Check(value) || PyBool_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s must be an int or a str, not %.80s", what,
                            Py_TYPE(value)->tp_name);
    int too_large;
    long long number = PyLong_AsLongLongAndOverflow(value, &too_large);
    if (too_large)
        return PyNumber_ToBase(value, 10);
    return PyLong_CheckExact(value) ? Py_NewRef(value) : PyLong_FromLongLong(number);
}

bool fm_is_equal(PyObject *a, PyObject *b)
{
    if (Py_TYPE(a) != Py_TYPE(b))
        return false;
    if (PyLong_CheckExact(a))
        return PyLong_AsLongLong(a) == PyLong_AsLongLong(b);
    return PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b) && PyUnicode_KIND(a) == PyUnicode_KIND(b) &&
           !memcmp(PyUnicode_DATA(a), PyUnicode_DATA(b), (size_t)PyUnicode_GET_LENGTH(a) * PyUnicode_KIND(a));
}

static void encode_number(long long number, struct fm_name *name)
{
    char digits[20];
    size_t count = 0;
    unsigned long long rest = number < 0 ? 0 - (unsigned long long)number : (unsigned long long)number;
    do
        digits[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    name->length = 0;
    if (number < 0)
        name->bytes[name->length++] = '-';
    while (count)
        name->bytes[name->length++] = digits[--count];
}

static void fit(struct fm_text text, size_t limit, struct fm_name *name)
{
    if (text.length <= limit) {
        memcpy(name->bytes, text.bytes, name->length = text.length);
        return;
    }
    size_t kept = limit - SUFFIX_BYTES;
    while ((text.bytes[kept] & 0xc0) == 0x80) /* inside a character */
        kept--;
    char suffix[SUFFIX_BYTES + 1];
    snprintf(suffix, sizeof suffix, "~%08x", (unsigned)fm_hash(text, 0));
    memcpy(name->bytes, text.bytes, kept);
    memcpy(name->bytes + kept, suffix, SUFFIX_BYTES);
    name->length = kept + SUFFIX_BYTES;
}

bool fm_encode(PyObject *value, size_t limit, struct fm_name *name)
{
    if (PyLong_CheckExact(value)) {
        encode_number(PyLong_AsLongLong(value), name);
    } else if (PyUnicode_IS_ASCII(value)) {
        fit((struct fm_text){PyUnicode_DATA(value), (size_t)PyUnicode_GET_LENGTH(value)}, limit, name);
    } else {
        /* A lone surrogate has no UTF-8 form, and one invalid label fails a whole scrape. */
        PyObject *bytes = PyUnicode_AsEncodedString(value, "utf-8", "backslashreplace");
        if (!bytes)
            return false;
        fit((struct fm_text){PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)}, limit, name);
        Py_DECREF(bytes);
    }
    return true;
}

PyObject *fm_decode(struct fm_text text)
{
    /* The decoder may look at a byte twice, and shared memory can change in between. */
    char copy[FM_NAME_BYTES];
    size_t length = text.length < sizeof copy ? text.length : sizeof copy;
    return PyUnicode_DecodeUTF8(memcpy(copy, text.bytes, length), (Py_ssize_t)length, "replace");
}

int fm_intern_words(const char *const *spellings, PyObject **words, int count)
{
    for (int i = 0; i < count; i++)
        if (!(words[i] = PyUnicode_InternFromString(spellings[i])))
            return -1;
    return 0;
}
