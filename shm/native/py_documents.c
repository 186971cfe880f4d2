/* Rule documents for Python: the Segment's methods for them, and the Hold that keeps one alive. */
#include "native.h"

/* A retry needs the rules to change during one reading. */
#define READ_TRIES 8

typedef struct {
    PyObject_HEAD
    Segment *segment;
    struct fm_hold hold;
    uint64_t life;
} Hold;

static void hold_dealloc(Hold *self)
{
    if (self->life == *fm_life && (self->hold.pin || self->hold.byte)) {
        fm_hold_end(&self->segment->core, &self->hold);
        fm_add(&self->segment->core.header->preamble.generation, 1);
    }
    Py_DECREF(self->segment);
    PyObject_Free(self);
}

PyTypeObject fm_hold_type = FM_TYPE("forkmeter._native.Hold", Hold, .tp_dealloc = (destructor)hold_dealloc);

static Hold *hold_new(Segment *segment, unsigned slot)
{
    if (!fm_segment_is_writable(segment))
        return NULL;
    if (slot >= FM_DOCUMENTS || segment->core.fd < 0)
        return (Hold *)PyErr_Format(PyExc_ValueError, "there is no document slot %u", slot);
    Hold *self = (Hold *)PyType_GenericAlloc(&fm_hold_type, 0);
    if (self) {
        self->segment = (Segment *)Py_NewRef(segment);
        self->life = fm_this_life();
    }
    return self;
}

PyObject *fm_segment_write_document(Segment *segment, PyObject *args)
{
    unsigned slot;
    unsigned long long expected;
    const char *bytes;
    Py_ssize_t length;
    int keep;
    Hold *self = PyArg_ParseTuple(args, "IKy#p", &slot, &expected, &bytes, &length, &keep) ? hold_new(segment, slot)
                     : NULL;
    if (!self)
        return NULL;
    enum fm_written outcome = fm_document_write(&segment->core, slot, expected, (struct fm_text){bytes, (size_t)length},
                                                keep ? &self->hold : NULL);
    if (outcome == FM_WRITTEN)
        return (PyObject *)self;
    Py_DECREF(self);
    if (outcome == FM_SLOT_TAKEN)
        Py_RETURN_NONE;
    errno = ENOSPC;
    return PyErr_SetFromErrno(PyExc_OSError);
}

PyObject *fm_segment_hold_document(Segment *segment, PyObject *args)
{
    unsigned slot;
    unsigned long long number;
    Hold *self = PyArg_ParseTuple(args, "IK", &slot, &number) ? hold_new(segment, slot) : NULL;
    if (!self)
        return NULL;
    bool was_held = fm_documents_held(&segment->core) >> slot & 1;
    if (!fm_document_hold(&segment->core, slot, number, &self->hold)) {
        Py_DECREF(self);
        Py_RETURN_NONE;
    }
    if (!was_held)
        fm_add(&segment->core.header->preamble.generation, 1);
    return (PyObject *)self;
}

static PyObject *read_once(const struct fm_segment *segment, bool *torn)
{
    PyObject *documents = PyList_New(0);
    uint64_t written = fm_load(&segment->header->documents_written), held = fm_documents_held(segment);
    for (unsigned slot = 0; documents && slot < FM_DOCUMENTS; slot++) {
        struct fm_text bytes;
        uint64_t number = fm_document_peek(segment, slot, &bytes);
        if (!number)
            continue;
        PyObject *row = Py_BuildValue("IKOy#", slot, number, held >> slot & 1 ? Py_True : Py_False, bytes.bytes,
                                      (Py_ssize_t)bytes.length);
        atomic_thread_fence(memory_order_acquire);
        bool whole = fm_load(&segment->header->documents[slot].number) == number;
        if (!row || (whole && PyList_Append(documents, row)))
            Py_CLEAR(documents);
        Py_XDECREF(row);
    }
    /* A new document in a slot already passed, and its forerunner's slot reused, would hide both. */
    *torn = fm_load(&segment->header->documents_written) != written;
    return documents;
}

PyObject *fm_segment_documents(Segment *self, PyObject *unused)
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
