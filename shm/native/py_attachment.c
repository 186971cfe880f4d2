/* Which segment this process records into, through forks, resets and deletions.
 *
 * Finding or making a segment is Python's job (_attach.py). This file decides when
 * to ask for that, and keeps the answer.
 */
#include "native.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

/* How long a deleted segment can go unnoticed, at the price of two system calls. */
#define CHECK_EVERY FM_HALF_SECOND

/* Signal handlers and finalizers can record while their own thread is attaching. */
#define DEEPEST_ATTACH 8

uint64_t *fm_life;
Attachment *fm_attachment;

static uint64_t lives;
static PyObject *attach_hook, *report_hook;
static _Thread_local int depth;

#ifdef Py_GIL_DISABLED
/* Only their mutexes are used. A fork can come just as the lock is being handed to a waiting
 * thread, which the child does not have, so each child moves on to a fresh one. */
static PyObject locks[8];
PyObject *fm_lock = locks;
#endif

static void forget_life(void)
{
    *fm_life = 0;
#ifdef Py_GIL_DISABLED
    fm_lock = &locks[(size_t)(fm_lock - locks + 1) % (sizeof locks / sizeof *locks)];
    fm_lock->ob_mutex = (PyMutex){0};
#endif
}

int fm_attachment_init(void)
{
    /* uWSGI forks without telling Python, and a raw clone() without telling libc. The
     * kernel wipes this page in any child; the handler serves kernels that cannot. */
    fm_life = mmap(NULL, sizeof *fm_life, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fm_life == MAP_FAILED) {
        PyErr_NoMemory();
        return -1;
    }
    madvise(fm_life, sizeof *fm_life, MADV_WIPEONFORK);
    pthread_atfork(NULL, NULL, forget_life);
    fm_lanes_init();
    return 0;
}

uint64_t fm_this_life(void)
{
    if (fm_unlikely(!*fm_life))
        *fm_life = ++lives;
    return *fm_life;
}

static void attachment_dealloc(Attachment *self)
{
    /* A child has neither its parent's locks nor the page that holds them. */
    if (self->life == *fm_life)
        fm_leave(&self->seat);
    Py_XDECREF(self->contexts);
    Py_DECREF(self->segment);
    PyObject_Free(self);
}

PyTypeObject fm_attachment_type =
    FM_TYPE("forkmeter._native.Attachment", Attachment, .tp_dealloc = (destructor)attachment_dealloc);

/* Calls still open keep the old attachment, and its lane, until they exit. */
static void replace(Attachment *next)
{
    Attachment *old = fm_attachment;
    fm_attachment = next;
    if (old) {
        fm_bindings_clear(old);
        Py_DECREF(old);
    }
}

static void mark_checked(Attachment *self)
{
    const struct fm_segment *segment = &self->segment->core;
    self->generation = fm_load(&segment->header->preamble.generation);
    self->check_at = fm_now(segment) + CHECK_EVERY;
}

/* 1 if this process now records into `segment`, 0 if it could not join, -1 on error. */
static int join(Segment *segment, bool detailed)
{
    Attachment *self = (Attachment *)PyType_GenericAlloc(&fm_attachment_type, 0);
    if (!self)
        return -1;
    self->segment = (Segment *)Py_NewRef(segment);
    self->life = fm_this_life();
    self->detailed = detailed;
    mark_checked(self);
    self->contexts = PySet_New(NULL);
    int outcome = self->contexts ? fm_join(&segment->core, &self->seat) : -1;
    if (outcome > 0)
        replace(self);
    else
        Py_DECREF(self);
    return outcome;
}

/* With signals held back: a handler that records would start attaching again, and one that
 * raises could have its exception taken for a failure to attach. */
static PyObject *attach_undisturbed(void)
{
    sigset_t held, before;
    sigfillset(&held);
    sigdelset(&held, SIGBUS);
    sigdelset(&held, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    depth++;
    PyObject *warnings = PyObject_CallNoArgs(attach_hook);
    depth--;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return warnings;
}

static int ask_python(void)
{
    if (!attach_hook || depth == DEEPEST_ATTACH)
        return 0;
    PyObject *warnings = attach_undisturbed();
    PyObject *result = warnings ? PyObject_CallOneArg(report_hook, warnings) : NULL;
    Py_XDECREF(warnings);
    Py_XDECREF(result);
    if (result)
        return 0;
    /* Python can be unfit to run the hooks: nearly out of stack, or taking its modules apart. */
    if (!Py_IsInitialized() || PyErr_ExceptionMatches(PyExc_RecursionError)) {
        PyErr_Clear();
        return 0;
    }
    return -1;
}

int fm_attachment_check(void)
{
    Attachment *self = fm_attachment;
    int settled = 0;
    if (self) {
        mark_checked(self);
        if (self->segment->guarded)
            fm_guard_arm();
        bool ours = self->life == fm_this_life();
        /* The clock picks the part, so that short-lived workers cover the whole between them. */
        uint32_t part = (uint32_t)(self->check_at / CHECK_EVERY) * FM_AUDIT_SLOTS;
        if (!fm_audit(&self->segment->core, part, FM_AUDIT_SLOTS))
            fm_condemn(&self->segment->core);
        if (fm_is_current(&self->segment->core))
            settled = ours && self->seat.lane != FM_NO_LANE ? 1 : join(self->segment, self->detailed);
        if (!ours && !settled && fm_attachment == self)
            replace(NULL);
    }
    if (settled < 0 || (!settled && ask_python()))
        return -1;
    return fm_attachment && fm_attachment->life == fm_this_life();
}

static PyObject *attach(PyObject *module, PyObject *args)
{
    Segment *segment;
    int detailed = false, outcome;
    if (!PyArg_ParseTuple(args, "O!|p", &fm_segment_type, &segment, &detailed) || !fm_segment_is_writable(segment))
        return NULL;
    FM_LOCK
    outcome = join(segment, detailed);
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

static PyObject *detach(PyObject *module, PyObject *unused)
{
    FM_LOCK
    replace(NULL);
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *attached(PyObject *module, PyObject *unused)
{
    PyObject *segment;
    FM_LOCK
    bool ours = fm_attachment && fm_attachment->life == *fm_life;
    segment = Py_NewRef(ours ? (PyObject *)fm_attachment->segment : Py_None);
    FM_UNLOCK
    return segment;
}

static PyObject *now(PyObject *module, PyObject *unused)
{
    int64_t time = 0;
    int outcome;
    FM_LOCK
    outcome = fm_attached(&time);
    FM_UNLOCK
    return outcome < 0 ? NULL : PyLong_FromLongLong(time);
}

static PyObject *is_detailed(PyObject *module, PyObject *unused)
{
    int64_t time;
    int outcome;
    FM_LOCK
    if ((outcome = fm_attachment ? 1 : fm_attached(&time)) > 0)
        outcome = fm_is_detailed(fm_attachment);
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

static PyObject *set_hooks(PyObject *module, PyObject *args)
{
    PyObject *find, *report;
    if (!PyArg_ParseTuple(args, "OO", &find, &report))
        return NULL;
    Py_XSETREF(report_hook, Py_NewRef(report));
    Py_XSETREF(attach_hook, Py_NewRef(find));
    Py_RETURN_NONE;
}

PyMethodDef fm_attachment_functions[] = {
    {"attach", attach, METH_VARARGS, NULL},
    {"now", now, METH_NOARGS, NULL},
    {"is_detailed", is_detailed, METH_NOARGS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {"attached", attached, METH_NOARGS, NULL},
    {"set_hooks", set_hooks, METH_VARARGS, NULL},
    {0},
};
