/* Which segment this process records into, through forks, resets and deletions.
 *
 * Finding or making a segment is Python's job (_segment/attach.py). This file decides when
 * to ask for that, and keeps the answer.
 */
#include "python/segment/attachment.h"
#include "core/calls/busy.h"
#include "core/limits/documents.h"
#include "core/segment/deployments.h"
#include "core/segment/guard.h"
#include "core/sweep/audit.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* How long a deleted segment can go unnoticed, at the price of two system calls. */
#define CHECK_EVERY FM_HALF_SECOND

/* Signal handlers and finalizers can record while their own thread is attaching. */
#define DEEPEST_ATTACH 8

/* The other bits of a lane's complaints tell a process's role; see _segment/complaints.py. */
#define INHERITED_COMPLAINTS 0xffff

uint64_t *fm_fork_count;

static uint64_t forks, attachments;
static _Thread_local int depth;

#ifdef Py_GIL_DISABLED
/* Only their mutexes are used. A fork can come just as the lock is being handed to a waiting
 * thread, which the child does not have, so each child moves on to a fresh one. */
static PyObject locks[8];
PyObject *fm_lock = locks;
#endif

static void forget_fork_count(void)
{
    *fm_fork_count = 0;
#ifdef Py_GIL_DISABLED
    fm_lock = &locks[(size_t)(fm_lock - locks + 1) % (sizeof locks / sizeof *locks)];
    fm_lock->ob_mutex = (PyMutex){0};
#endif
}

int fm_attachment_init(void)
{
    /* uWSGI forks without telling Python, and a raw clone() without telling libc. The
     * kernel wipes this page in any child; the handler serves kernels that cannot. */
    if (!(fm_fork_count = fm_map_wiped_on_fork())) {
        PyErr_NoMemory();
        return -1;
    }
    pthread_atfork(NULL, NULL, forget_fork_count);
    fm_locks_init();
    return 0;
}

uint64_t fm_this_fork(void)
{
    if (fm_unlikely(!*fm_fork_count))
        *fm_fork_count = ++forks;
    return *fm_fork_count;
}

static void attachment_dealloc(Attachment *self)
{
    fm_quit(&self->segment->core, &self->seat, self->fork_count == *fm_fork_count);
    Py_XDECREF(self->planner);
    Py_XDECREF(self->holds);
    self->segment->attachments--;
    Py_DECREF(self->segment);
    PyObject_Free(self);
}

PyTypeObject fm_attachment_type =
    FM_TYPE("forkmeter._native.Attachment", Attachment, .tp_dealloc = (destructor)attachment_dealloc);

void fm_bindings_clear(Attachment *attachment)
{
    Binding **bindings = attachment->bindings;
    size_t mask = attachment->mask;
    attachment->bindings = NULL;
    attachment->mask = attachment->bound = 0;
    for (size_t i = 0; bindings && i <= mask; i++)
        Py_XDECREF(bindings[i]);
    PyMem_Free(bindings);
}

/* Calls still open keep the old attachment, and its lane, until they exit. */
static void replace(struct fm_interpreter *interpreter, Attachment *next)
{
    Attachment *old = interpreter->attachment;
    interpreter->attachment = next;
    if (old) {
        fm_bindings_clear(old);
        Py_CLEAR(old->holds);
        Py_DECREF(old);
    }
}

void fm_detach(struct fm_interpreter *interpreter) { replace(interpreter, NULL); }

/* An fm_joined, or -1 on error. */
static int join(Segment *segment, bool detailed, uint64_t deployment, uint32_t complaints)
{
    Attachment *self = (Attachment *)PyType_GenericAlloc(&fm_attachment_type, 0);
    if (!self)
        return -1;
    self->segment = (Segment *)Py_NewRef(segment);
    segment->attachments++;
    self->fork_count = fm_this_fork();
    self->attachment_id = ++attachments;
    self->detailed = detailed;
    self->holds = PyDict_New();
    /* First, or a reader could see a lane alive again with a request from long ago. */
    fm_busy_settle(&segment->core, UINT32_MAX);
    int outcome = self->holds ? (int)fm_join(&segment->core, &self->seat, deployment) : -1;
    if (outcome != FM_JOINED) {
        Py_DECREF(self);
        return outcome;
    }
    atomic_store(&fm_lane(&segment->core, self->seat.lane)->complaints, self->complaints = complaints);
    fm_busy_take_over(&segment->core, self->seat.lane);
    if (deployment & FM_IS_WORKER)
        fm_note_deployment(&segment->core.header->newest_server, fm_deployment(deployment));
    replace(fm_here(), self);
    return outcome;
}

/* With signals held back: a handler that records would start attaching again, and one that
 * raises could have its exception taken for a failure to attach. No hook switches greenlets, but
 * a finalizer can, so a thread's hooks may end in any order: the last to end restores the mask. */
static PyObject *call_undisturbed(PyObject *hook, PyObject *first, PyObject *second)
{
    static _Thread_local sigset_t before;
    sigset_t held;
    sigfillset(&held);
    sigdelset(&held, SIGBUS);
    sigdelset(&held, SIGSEGV);
    if (!depth++)
        pthread_sigmask(SIG_BLOCK, &held, &before);
    PyObject *result = PyObject_CallFunctionObjArgs(hook, first, second, NULL);
    if (!--depth)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

int fm_hook_failed(void)
{
    /* Python can be unfit to run a hook: nearly out of stack, or taking its modules apart. */
    if (Py_IsInitialized() && !PyErr_ExceptionMatches(PyExc_RecursionError))
        return -1;
    PyErr_Clear();
    return 0;
}

/* Takes the reference to the warnings. */
static int report(PyObject *warnings)
{
    PyObject *result = warnings ? PyObject_CallOneArg(fm_here()->hooks.report, warnings) : NULL;
    Py_XDECREF(warnings);
    Py_XDECREF(result);
    return result ? 0 : fm_hook_failed();
}

/* `change_count` is stored last, so until the rules are read every thread comes here and reads them. */
static int follow_rules(Attachment *self)
{
    const struct fm_segment *segment = &self->segment->core;
    uint64_t change_count = fm_load(&segment->header->preamble.change_count);
    uint64_t version = (change_count * UINT64_C(0x9e3779b97f4a7c15) + fm_documents_held(segment) * 2) | 1;
    if (version == self->rules_version || !fm_here()->hooks.rules || depth == DEEPEST_ATTACH) {
        self->change_count = change_count;
        return 0;
    }
    self->change_count = UINT64_MAX;
    Py_INCREF(self);
    PyObject *holds = Py_NewRef(self->holds), *planner, *warnings = NULL;
    PyObject *answer = call_undisturbed(fm_here()->hooks.rules, (PyObject *)self->segment, holds);
    if (answer && PyArg_ParseTuple(answer, "OO", &planner, &warnings)) {
        Py_INCREF(warnings);
        if (planner != Py_Ellipsis) {
            PyObject *old = self->planner;
            self->planner = planner == Py_None ? NULL : Py_NewRef(planner);
            self->rules_version = version;
            self->rules_since = fm_now(segment);
            self->change_count = change_count;
            fm_bindings_clear(self);
            Py_XDECREF(old);
        }
    }
    Py_XDECREF(answer);
    Py_DECREF(holds);
    Py_DECREF(self);
    return report(warnings);
}

static bool is_attached(const struct fm_interpreter *here)
{
    return here->attachment && here->attachment->fork_count == fm_this_fork();
}

/* 1 if the process can go on in the segment that it or its parent has, 0 if not, -1 on error. */
static int stay(struct fm_interpreter *here)
{
    Attachment *self = here->attachment;
    const struct fm_segment *segment = &self->segment->core;
    bool ours = is_attached(here);
    if (self->segment->guarded)
        fm_guard_arm();
    /* The clock picks the part, so that short-lived workers cover the whole between them. */
    if (!fm_audit(segment, (uint32_t)(fm_now(segment) / CHECK_EVERY) * FM_AUDIT_STEP, FM_AUDIT_STEP))
        fm_condemn(segment);
    if (ours)
        fm_busy_settle(segment, self->seat.lane);
    uint64_t deployment = self->seat.deployment | (ours ? 0 : FM_IS_WORKER);
    int outcome = !fm_is_current(segment) ? FM_SEGMENT_GONE
                  : ours && fm_is_seated(segment, &self->seat)
                      ? FM_JOINED
                      : join(self->segment, self->detailed, deployment,
                             self->complaints & (ours ? UINT32_MAX : INHERITED_COMPLAINTS));
    if (!ours && outcome != FM_JOINED && here->attachment == self)
        fm_detach(here);
    return outcome < 0 ? -1 : outcome == FM_JOINED;
}

static bool has_errands(const struct fm_interpreter *here)
{
    PyObject *path = here->hooks.tend_while;
    struct stat file;
    return path == Py_True || (path && PyBytes_Check(path) && !lstat(PyBytes_AS_STRING(path), &file));
}

static int check(struct fm_interpreter *here)
{
    uint64_t detachments = here->detachments;
    if (!here->attachment && here->attach_at && fm_coarse_now() < here->attach_at)
        return 0;
    int settled = here->attachment ? stay(here) : 0;
    if (settled < 0)
        return -1;
    if (!settled && here->hooks.attach && depth < DEEPEST_ATTACH) {
        PyObject *warnings = call_undisturbed(here->hooks.attach, NULL, NULL);
        if (warnings && !here->attachment && detachments == here->detachments)
            here->attach_at = fm_coarse_now() + CHECK_EVERY;
        if (report(warnings))
            return -1;
    }
    if (settled && !depth && here->hooks.tend && has_errands(here) &&
        report(call_undisturbed(here->hooks.tend, NULL, NULL)))
        return -1;
    if (!here->hooks.spans && !depth && here->hooks.find_tracer && Py_IsInitialized() &&
        PyDict_GetItemString(PyImport_GetModuleDict(), "opentelemetry.trace") &&
        report(call_undisturbed(here->hooks.find_tracer, NULL, NULL)))
        return -1;
    /* Another thread can attach anew while this one reads the rules, and no call may miss them. */
    for (int tries = 0; is_attached(here) && tries < DEEPEST_ATTACH && (!tries || !here->attachment->rules_version);
         tries++) {
        here->attachment->check_at = fm_now(&here->attachment->segment->core) + CHECK_EVERY;
        here->attachment->coarse_check_at = fm_coarse_now() + CHECK_EVERY;
        if (follow_rules(here->attachment))
            return -1;
    }
    return is_attached(here);
}

/* Another thread can detach while any hook runs. That is no failure to attach, so this tries again. */
int fm_attachment_check(void)
{
    struct fm_interpreter *here = fm_here();
    for (int tries = 1;; tries++) {
        uint64_t detachments = here->detachments;
        int outcome = check(here);
        if (outcome || detachments == here->detachments || tries == DEEPEST_ATTACH)
            return outcome;
    }
}

int fm_begin_serving(int64_t *now)
{
    struct fm_interpreter *here = fm_here();
    here->attachment->has_served = true;
    PyObject *result = here->hooks.serving ? PyObject_CallNoArgs(here->hooks.serving) : Py_NewRef(Py_None);
    Py_XDECREF(result);
    return result || !fm_hook_failed() ? fm_attached(now) : -1;
}

/* Not through Python's socket type, which can change a descriptor's mode, or be gevent's. */
static PyObject *is_listening(PyObject *module, PyObject *args)
{
    int fd, accepts = 0;
    socklen_t size = sizeof accepts;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    return PyBool_FromLong(!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &accepts, &size) && accepts);
}

static PyObject *refresh(PyObject *module, PyObject *unused)
{
    int outcome;
    FM_LOCK
    if (fm_here()->attachment)
        fm_here()->attachment->rules_version = 0;
    outcome = fm_attachment_check();
    FM_UNLOCK
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *attach(PyObject *module, PyObject *args)
{
    Segment *segment;
    int detailed, outcome;
    unsigned long long deployment;
    if (!PyArg_ParseTuple(args, "O!pK", &fm_segment_type, &segment, &detailed, &deployment) ||
        !fm_segment_is_writable(segment))
        return NULL;
    FM_LOCK
    outcome = join(segment, detailed, deployment, 0);
    FM_UNLOCK
    if (outcome == FM_NO_LANE) {
        errno = EUSERS;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    return outcome < 0 ? NULL : PyBool_FromLong(outcome == FM_JOINED);
}

static PyObject *complain(PyObject *module, PyObject *args)
{
    unsigned complaint;
    int holds;
    if (!PyArg_ParseTuple(args, "Ip", &complaint, &holds))
        return NULL;
    FM_LOCK
    if (is_attached(fm_here())) {
        Attachment *self = fm_here()->attachment;
        self->complaints = holds ? self->complaints | complaint : self->complaints & ~complaint;
        atomic_store(&fm_lane(&self->segment->core, self->seat.lane)->complaints, self->complaints);
    }
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *detach(PyObject *module, PyObject *unused)
{
    FM_LOCK
    fm_here()->detachments++;
    fm_here()->attach_at = 0;
    fm_detach(fm_here());
    FM_UNLOCK
    Py_RETURN_NONE;
}

static PyObject *attached(PyObject *module, PyObject *unused)
{
    PyObject *segment;
    FM_LOCK
    Attachment *self = fm_here()->attachment;
    segment = Py_NewRef(self && self->fork_count == *fm_fork_count ? (PyObject *)self->segment : Py_None);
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
    if ((outcome = fm_here()->attachment ? 1 : fm_attached(&time)) > 0)
        outcome = fm_is_detailed(fm_here()->attachment);
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

/* time.sleep() can be gevent's, which would run other greenlets while signals are held back. */
static PyObject *pause_briefly(PyObject *module, PyObject *unused)
{
    Py_BEGIN_ALLOW_THREADS
    nanosleep(&(struct timespec){.tv_nsec = FM_MILLISECOND}, NULL);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *set_hooks(PyObject *module, PyObject *args, PyObject *keywords)
{
#define SET(name)                                                   \
    if (keywords && (hook = PyDict_GetItemString(keywords, #name))) \
        Py_XSETREF(fm_here()->hooks.name, Py_NewRef(hook));
    PyObject *hook;
    FM_LOCK
    FM_HOOKS(SET)
    FM_UNLOCK
    Py_RETURN_NONE;
}

PyMethodDef fm_attachment_functions[] = {
    {"attach", attach, METH_VARARGS, NULL},
    {"complain", complain, METH_VARARGS, NULL},
    {"is_listening", is_listening, METH_VARARGS, NULL},
    {"now", now, METH_NOARGS, NULL},
    {"is_detailed", is_detailed, METH_NOARGS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {"attached", attached, METH_NOARGS, NULL},
    {"set_hooks", FM_METHOD(set_hooks), METH_VARARGS | METH_KEYWORDS, NULL},
    {"pause_briefly", pause_briefly, METH_NOARGS, NULL},
    {"refresh", refresh, METH_NOARGS, NULL},
    {0},
};
