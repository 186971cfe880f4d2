/* From a call's key to its budgets, for the chain and for `forkmeter.quota`. */
#include "python/limits/quotas.h"
#include "python/segment/attachment.h"
#include "python/support/text.h"
#include "core/limits/digest.h"
#include "core/limits/leases.h"
#include "core/limits/refused.h"

/* The fields of `Terms`. */
enum { LIMITS, OVERRIDES, REACH, RULE, IS_DRY, FIND, FINDS_ALWAYS, FIELDS };
#define TERM(field) PyTuple_GET_ITEM(terms, field)

bool fm_are_terms(PyObject *terms)
{
    return (PyTuple_Check(terms) && PyTuple_GET_SIZE(terms) == FIELDS && PyBytes_Check(TERM(LIMITS)) &&
            PyDict_Check(TERM(OVERRIDES)) && PyLong_Check(TERM(REACH)) && PyLong_Check(TERM(RULE))) ||
           PyErr_Format(PyExc_TypeError, "expected a quota's terms");
}

/* A number is its digits, and no key is the empty one. So is whatever cannot be made into text. */
static bool digest_of(PyObject *key, uint64_t *digest)
{
    if (key && PyUnicode_Check(key) && PyUnicode_IS_ASCII(key)) {
        *digest = fm_key_digest((struct fm_text){PyUnicode_DATA(key), (size_t)PyUnicode_GET_LENGTH(key)});
        return true;
    }
    struct fm_name digits;
    int too_large = 0;
    if (key && PyLong_CheckExact(key) && (PyLong_AsLongLongAndOverflow(key, &too_large), !too_large) &&
        fm_encode(key, FM_NAME_BYTES, &digits)) {
        *digest = fm_key_digest(fm_text_of(&digits));
        return true;
    }
    PyObject *bytes = key && PyBytes_Check(key) ? Py_NewRef(key) : NULL;
    PyObject *text = bytes || !key || key == Py_None ? NULL : PyUnicode_Check(key) ? Py_NewRef(key) : PyObject_Str(key);
    if (text)
        bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    *digest = fm_key_digest(bytes ? fm_text_in(bytes) : FM_TEXT(""));
    Py_XDECREF(text);
    Py_XDECREF(bytes);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

bool fm_quota_of(const struct fm_segment *segment, PyObject *terms, PyObject *key, PyObject *request, int64_t *now,
                 struct fm_quota *quota)
{
    PyObject *found = NULL, *limits = TERM(LIMITS);
    if (TERM(FIND) != Py_None && ((request && request != Py_None) || TERM(FINDS_ALWAYS) == Py_True)) {
        PyObject *given[] = {key ? key : Py_None, request ? request : Py_None};
        found = PyObject_Vectorcall(TERM(FIND), given, 2, NULL);
        *now = fm_now(segment);
        if (found == Py_None) {
            Py_DECREF(found);
            *quota = (struct fm_quota){0};
            return true;
        }
        if (!found || !PyArg_ParseTuple(found, "OS", &key, &limits)) {
            Py_XDECREF(found);
            return false;
        }
    }
    bool has_digest = digest_of(key, &quota->digest);
    Py_XDECREF(found);
    if (has_digest && PyDict_GET_SIZE(TERM(OVERRIDES))) {
        PyObject *digest = PyLong_FromUnsignedLongLong(quota->digest);
        PyObject *own = digest ? PyDict_GetItemWithError(TERM(OVERRIDES), digest) : NULL;
        limits = own && PyBytes_Check(own) ? own : limits;
        has_digest = digest != NULL;
        Py_XDECREF(digest);
    }
    quota->limits = (const struct fm_limit *)PyBytes_AS_STRING(limits);
    quota->count = (uint32_t)((size_t)PyBytes_GET_SIZE(limits) / sizeof *quota->limits);
    quota->reach = (enum fm_reach)PyLong_AsLong(TERM(REACH));
    quota->is_dry = TERM(IS_DRY) == Py_True;
    return has_digest;
}

bool fm_quota_spend(const struct fm_segment *segment, PyObject *terms, const struct fm_quota *quota, uint32_t amount,
                    int64_t now, struct fm_balance *balance)
{
    if (fm_quota_take(segment, quota, amount, now, balance))
        return true;
    uint32_t rule = (uint32_t)PyLong_AsUnsignedLongMask(TERM(RULE));
    if (rule)
        fm_note_refused(segment, rule, quota->digest, amount, now);
    return false;
}

PyObject *fm_balance_row(const struct fm_balance *balance)
{
    if (!balance->seconds)
        Py_RETURN_NONE;
    return Py_BuildValue("IIId", balance->limit, balance->seconds, balance->remaining, (double)balance->free_in / 1e9);
}

/* ---- Outside a call ---- */

static PyObject *key_digest(PyObject *module, PyObject *key)
{
    uint64_t digest;
    return digest_of(key, &digest) ? PyLong_FromUnsignedLongLong(digest) : NULL;
}

enum action { SPEND, LOOK, RESET };

static PyObject *act(enum action action, PyObject *args)
{
    PyObject *terms, *key, *request;
    unsigned amount = 0;
    if (!PyArg_ParseTuple(args, "OOO|I", &terms, &key, &request, &amount) || !fm_are_terms(terms))
        return NULL;
    struct fm_balance balance = {0};
    struct fm_quota quota;
    bool fits = true;
    int64_t now;
    int outcome;
    FM_LOCK
    if ((outcome = fm_attached(&now)) > 0) {
        Attachment *attachment = (Attachment *)Py_NewRef(fm_here()->attachment);
        const struct fm_segment *segment = &attachment->segment->core;
        if (!fm_quota_of(segment, terms, key, request, &now, &quota)) {
            outcome = -1;
        } else if (attachment->fork_count == *fm_fork_count) {
            fm_atomic64 *visit = fm_begin_visit(attachment);
            if (action == LOOK)
                fm_quota_look(segment, &quota, 0, now, &balance);
            else if (action == RESET)
                fm_quota_reset(segment, &quota);
            else if (!fm_load(&segment->header->switched_off))
                fits = fm_quota_spend(segment, terms, &quota, amount, now, &balance);
            fm_end_visit(attachment, visit);
        }
        Py_DECREF(attachment);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_BuildValue("NN", PyBool_FromLong(fits), fm_balance_row(&balance));
}

static PyObject *spend_quota(PyObject *module, PyObject *args) { return act(SPEND, args); }
static PyObject *look_at_quota(PyObject *module, PyObject *args) { return act(LOOK, args); }
static PyObject *reset_quota(PyObject *module, PyObject *args) { return act(RESET, args); }

static PyObject *make_leases(PyObject *module, PyObject *unused)
{
    FM_LOCK
    Attachment *attachment = fm_here()->attachment;
    if (attachment && attachment->fork_count == *fm_fork_count) {
        fm_atomic64 *visit = fm_begin_visit(attachment);
        fm_leases_make(&attachment->segment->core);
        fm_end_visit(attachment, visit);
    }
    FM_UNLOCK
    Py_RETURN_NONE;
}

PyMethodDef fm_quota_functions[] = {
    {"key_digest", key_digest, METH_O, NULL},
    {"spend_quota", spend_quota, METH_VARARGS, NULL},
    {"look_at_quota", look_at_quota, METH_VARARGS, NULL},
    {"reset_quota", reset_quota, METH_VARARGS, NULL},
    {"make_leases", make_leases, METH_NOARGS, NULL},
    {0},
};

static PyObject *read_refused(Segment *self, PyObject *unused)
{
    const struct fm_segment *segment = &self->core;
    struct fm_refused_key *keys = fm_at(segment, fm_load(&segment->header->refused_keys), FM_REFUSED_BYTES);
    PyObject *rows = PyList_New(0);
    int64_t now = fm_now(segment);
    for (int i = 0; keys && rows && i < FM_REFUSED_KEYS; i++) {
        struct fm_two pair = fm_pair_load(&keys[i].pair);
        uint32_t refusals = fm_refusals_of(segment, &keys[i], pair, now);
        if (!refusals)
            continue;
        PyObject *row = Py_BuildValue("IKIL", (unsigned)(pair.low >> 32), (unsigned long long)pair.high, refusals,
                                      (long long)segment->settings.born + fm_load(&keys[i].stamp));
        if (!row || PyList_Append(rows, row))
            Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static PyObject *count_keys(Segment *self, PyObject *unused)
{
    int32_t count = (int32_t)fm_count_of(&self->core, FM_BUDGET);
    return Py_BuildValue("iI", count > 0 ? count : 0, self->core.max_keys);
}

PyMethodDef fm_quota_methods[] = {
    {"read_refused", FM_METHOD(read_refused), METH_NOARGS, NULL},
    {"count_keys", FM_METHOD(count_keys), METH_NOARGS, NULL},
    {0},
};
