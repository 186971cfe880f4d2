/* Rule documents for Python: the Segment's methods for them, and the Hold that keeps one alive. */
#include "python/limits/documents.h"
#include "core/limits/documents.h"

/* A retry needs the rules to change during one reading. */
#define READ_TRIES 8

typedef struct {
    PyObject_HEAD
    Segment *segment;
    struct fm_hold hold;
    uint64_t fork_count;
} Hold;

static void hold_dealloc(Hold *self)
{
    if (self->fork_count == *fm_fork_count && (self->hold.pin || self->hold.byte)) {
        fm_hold_end(&self->segment->core, &self->hold);
        fm_add(&self->segment->core.header->preamble.change_count, 1);
    }
    Py_DECREF(self->segment);
    PyObject_Free(self);
}

PyTypeObject fm_hold_type = FM_TYPE("forkmeter._native.Hold", Hold, .tp_dealloc = (destructor)hold_dealloc);

static Hold *hold_new(Segment *segment, unsigned shelf)
{
    if (!fm_segment_is_writable(segment))
        return NULL;
    if (shelf >= FM_DOCUMENTS || segment->core.fd < 0)
        return (Hold *)PyErr_Format(PyExc_ValueError, "there is no document shelf %u", shelf);
    Hold *self = (Hold *)PyType_GenericAlloc(&fm_hold_type, 0);
    if (self) {
        self->segment = (Segment *)Py_NewRef(segment);
        self->fork_count = fm_this_fork();
    }
    return self;
}

static PyObject *write_document(Segment *segment, PyObject *args)
{
    unsigned shelf;
    unsigned long long expected;
    const char *bytes;
    Py_ssize_t length;
    int keep;
    Hold *self = PyArg_ParseTuple(args, "IKy#p", &shelf, &expected, &bytes, &length, &keep) ? hold_new(segment, shelf)
                     : NULL;
    if (!self)
        return NULL;
    enum fm_written outcome = fm_document_write(&segment->core, shelf, expected,
                                                (struct fm_text){bytes, (size_t)length}, keep ? &self->hold : NULL);
    if (outcome == FM_WRITTEN)
        return (PyObject *)self;
    Py_DECREF(self);
    if (outcome == FM_SHELF_TAKEN)
        Py_RETURN_NONE;
    errno = ENOSPC;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *hold_document(Segment *segment, PyObject *args)
{
    unsigned shelf;
    unsigned long long number;
    Hold *self = PyArg_ParseTuple(args, "IK", &shelf, &number) ? hold_new(segment, shelf) : NULL;
    if (!self)
        return NULL;
    bool was_held = fm_documents_held(&segment->core) >> shelf & 1;
    if (!fm_document_hold(&segment->core, shelf, number, &self->hold)) {
        Py_DECREF(self);
        Py_RETURN_NONE;
    }
    if (!was_held)
        fm_add(&segment->core.header->preamble.change_count, 1);
    return (PyObject *)self;
}

static PyObject *read_once(const struct fm_segment *segment, bool *torn)
{
    PyObject *documents = PyList_New(0);
    uint64_t written = fm_load(&segment->header->documents_written), held = fm_documents_held(segment);
    for (unsigned shelf = 0; documents && shelf < FM_DOCUMENTS; shelf++) {
        struct fm_text bytes;
        uint64_t number = fm_document_peek(segment, shelf, &bytes);
        if (!number)
            continue;
        PyObject *row = Py_BuildValue("IKOy#", shelf, number, held >> shelf & 1 ? Py_True : Py_False, bytes.bytes,
                                      (Py_ssize_t)bytes.length);
        atomic_thread_fence(memory_order_acquire);
        bool whole = fm_load(&segment->header->documents[shelf].number) == number;
        if (!row || (whole && PyList_Append(documents, row)))
            Py_CLEAR(documents);
        Py_XDECREF(row);
    }
    /* A new document in a shelf already passed, and its forerunner's shelf reused, would hide both. */
    *torn = fm_load(&segment->header->documents_written) != written;
    return documents;
}

static PyObject *documents(Segment *self, PyObject *unused)
{
    for (int tries = 0; tries < READ_TRIES; tries++) {
        bool torn;
        PyObject *documents = read_once(&self->core, &torn);
        if (!documents || !torn)
            return documents;
        Py_DECREF(documents);
    }
    Py_RETURN_NONE;
}

PyMethodDef fm_document_methods[] = {
    {"documents", FM_METHOD(documents), METH_NOARGS, NULL},
    {"write_document", FM_METHOD(write_document), METH_VARARGS, NULL},
    {"hold_document", FM_METHOD(hold_document), METH_VARARGS, NULL},
    {0},
};
