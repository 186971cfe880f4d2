#include "python/calls/trace.h"
#include "python/segment/attachment.h"

#define HEADER_LENGTH 55 /* 00-<32 digits>-<16 digits>-<2 digits> */

static bool read_hex(const char *text, size_t count, unsigned char *bytes)
{
    for (size_t i = 0; i < 2 * count; i++) {
        int digit = text[i] >= '0' && text[i] <= '9'   ? text[i] - '0'
                    : text[i] >= 'a' && text[i] <= 'f' ? text[i] - 'a' + 10
                                                       : -1;
        if (digit < 0)
            return false;
        bytes[i / 2] = (unsigned char)(i % 2 ? bytes[i / 2] << 4 | digit : digit);
    }
    return true;
}

static bool is_zero(const unsigned char *bytes, size_t count) { return !memcmp(bytes, (char[16]){0}, count); }

/* As W3C Trace Context says: a later version may have more fields, and ff is none. */
PyObject *fm_trace_in_header(PyObject *header)
{
    bool is_text = PyUnicode_Check(header) && PyUnicode_IS_ASCII(header);
    if (!is_text && !PyBytes_Check(header))
        return NULL;
    const char *text = is_text ? PyUnicode_DATA(header) : PyBytes_AS_STRING(header);
    Py_ssize_t length = is_text ? PyUnicode_GET_LENGTH(header) : PyBytes_GET_SIZE(header);
    unsigned char version, flags, trace[FM_TRACE_BYTES];
    bool is_valid = length >= HEADER_LENGTH && text[2] == '-' && text[35] == '-' && text[52] == '-' &&
                    read_hex(text, 1, &version) && read_hex(text + 3, 16, trace) &&
                    read_hex(text + 36, 8, trace + 16) && read_hex(text + 53, 1, &flags) && version != 0xff &&
                    !is_zero(trace, 16) && !is_zero(trace + 16, 8) &&
                    (length == HEADER_LENGTH || (version && text[HEADER_LENGTH] == '-'));
    return is_valid && flags & 1 ? PyBytes_FromStringAndSize((char *)trace, sizeof trace) : NULL;
}

int fm_follow_span(PyObject **trace)
{
    struct fm_interpreter *here = fm_here();
    PyObject *context = NULL;
    if (PyContextVar_CheckExact(here->hooks.spans) && PyContextVar_Get(here->hooks.spans, NULL, &context))
        return -1;
    /* Many apps import OpenTelemetry's API and trace nothing. Their context is empty, and costs no Python code. */
    bool is_empty = !context || (PyDict_Check(context) && !PyDict_GET_SIZE(context));
    Py_XDECREF(context);
    if (is_empty || !here->hooks.trace)
        return 0;
    PyObject *hook = Py_NewRef(here->hooks.trace), *found = PyObject_CallNoArgs(hook);
    Py_DECREF(hook);
    if (!found)
        return fm_hook_failed();
    if (PyBytes_CheckExact(found) && PyBytes_GET_SIZE(found) == FM_TRACE_BYTES)
        Py_XSETREF(*trace, found);
    else
        Py_DECREF(found);
    return 0;
}
