/* What the files of the extension module share.
 *
 * All state private to the process is touched only between FM_LOCK and FM_UNLOCK.
 * With a GIL those are empty. Without one they are a critical section, which like
 * the GIL is let go whenever Python code runs or the thread blocks, so a signal
 * handler, a finalizer or a fork cannot deadlock on it.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "rules.h"

#ifdef Py_GIL_DISABLED
extern PyObject *fm_lock;
#define FM_LOCK Py_BEGIN_CRITICAL_SECTION(fm_lock);
#define FM_UNLOCK Py_END_CRITICAL_SECTION();
#else
#define FM_LOCK {
#define FM_UNLOCK }
#endif

#define FM_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define FM_TYPE(name, struct_type, ...)                                               \
    {                                                                                 \
        PyVarObject_HEAD_INIT(NULL, 0).tp_name = name, .tp_basicsize = sizeof(struct_type), \
        .tp_flags = Py_TPFLAGS_DEFAULT, __VA_ARGS__                                   \
    }

/* Freed objects of one type, kept for the next call: the allocator is a fifth of its cost. Only
 * the GIL makes this safe, and a sanitizer or a debug build must see every free. */
struct fm_pool {
    unsigned count;
    PyObject *objects[16];
};

#if defined(Py_GIL_DISABLED) || defined(Py_REF_DEBUG) || defined(__SANITIZE_ADDRESS__)
#define fm_pool_take(pool, type) ((void)(pool), (void *)PyObject_New(PyObject, type))
#define fm_pool_give(pool, object) PyObject_Free(object)
#else
static inline void *fm_pool_take(struct fm_pool *pool, PyTypeObject *type)
{
    if (fm_unlikely(!pool->count))
        return PyObject_New(PyObject, type);
    PyObject *object = pool->objects[--pool->count];
    Py_SET_REFCNT(object, 1); /* it still has its type */
    return object;
}

static inline void fm_pool_give(struct fm_pool *pool, void *object)
{
    if (pool->count < Py_ARRAY_LENGTH(pool->objects))
        pool->objects[pool->count++] = object;
    else
        PyObject_Free(object);
}
#endif

/* ---- py_method.c ---- */

typedef PyObject *(*fm_fast_function)(PyObject *self, PyObject *const *args, Py_ssize_t count);
#define FM_FAST(function) ((fm_fast_function)(void (*)(void))(function))

extern PyTypeObject fm_method_type;
int fm_add_with_methods(PyTypeObject *type, fm_fast_function enter, fm_fast_function exit);

/* ---- module.c ---- */

extern PyObject *fm_empty, *fm_default_context;
extern PyObject *fm_blocked_error, *fm_damaged_error, *fm_layout_error;

/* ---- py_text.c: Python values as stored text ---- */

struct fm_name {
    char bytes[FM_NAME_BYTES];
    size_t length;
};

/* New references to an exact str, and to an exact str or int. `what` names the argument. */
PyObject *fm_as_name(PyObject *value, const char *what);
PyObject *fm_as_code(PyObject *value, const char *what);
/* Valid UTF-8 of at most `limit` bytes, from what the two above return. */
bool fm_encode(PyObject *value, size_t limit, struct fm_name *name);
PyObject *fm_decode(struct fm_text text);
int fm_intern_words(const char *const *spellings, PyObject **words, int count);

static inline struct fm_text fm_text_of(const struct fm_name *name)
{
    return (struct fm_text){name->bytes, name->length};
}

/* ---- py_segment.c, py_reader.c ---- */

typedef struct {
    PyObject_HEAD
    struct fm_segment core;
    Py_buffer view;
    PyObject *keeper, *path;
    bool guarded;
} Segment;

extern PyTypeObject fm_segment_type;
extern PyMethodDef fm_segment_functions[];
bool fm_segment_is_writable(Segment *self); /* or sets an error */
int fm_reader_init(PyObject *module);
PyObject *fm_segment_read(Segment *self, PyObject *windows);
PyObject *fm_segment_read_seconds(Segment *self, PyObject *args);
PyObject *fm_segment_sum_seconds(Segment *self, PyObject *groups);
PyObject *fm_segment_read_breakers(Segment *self, PyObject *unused);
PyObject *fm_window_row(const struct fm_window *window);

/* ---- py_documents.c ---- */

extern PyTypeObject fm_hold_type;
PyObject *fm_segment_documents(Segment *self, PyObject *unused);
PyObject *fm_segment_write_document(Segment *self, PyObject *args);
PyObject *fm_segment_hold_document(Segment *self, PyObject *args);

/* ---- py_attachment.c: this process's place in a segment ---- */

typedef struct Binding Binding;

typedef struct {
    PyObject_HEAD
    Segment *segment;
    uint64_t life;       /* the value of *fm_life in the process that attached */
    uint64_t generation; /* the header's, when last checked */
    uint64_t serial;     /* tells it from every other attachment of this process and its ancestors */
    int64_t check_at, coarse_check_at;
    Binding **bindings; /* open addressing */
    size_t mask, bound;
    bool detailed; /* the app's own detailed_traffic_size */
    struct fm_seat seat;
    fm_atomic64 *list;                     /* the lane's running calls */
    uint16_t free_count, free[FM_LISTED_CALLS]; /* a stack of the list's free places */
    struct fm_spares spares;
    PyObject *contexts; /* the set of names known to have an entrance */
    PyObject *planner;  /* gives each binding its checks; NULL while there are no rules or slots */
    PyObject *holds;    /* a dict in which Python keeps this process's rules alive */
    uint64_t rules_version; /* differs whenever the rules in force may; 0 until they have been read */
} Attachment;

/* Python functions, described in _native.pyi. */
extern struct fm_hooks {
    PyObject *attach, *report, *rules, *may_wait, *sleep;
} fm_hooks;

/* Counts up through forks, and reads 0 in a child until fm_this_life() has run there. */
extern uint64_t *fm_life;
extern Attachment *fm_attachment;
extern PyTypeObject fm_attachment_type;
extern PyMethodDef fm_attachment_functions[];
int fm_attachment_init(void);
uint64_t fm_this_life(void);
int fm_attachment_check(void);
/* After a hook raised: -1 if the app should see that, or 0 with the error cleared. */
int fm_hook_failed(void);

/* Make fm_attachment fit to record into and read its clock. Returns 1, or 0 if there is
 * nowhere to record, or -1 if Python code that ran meanwhile raised. */
static inline int fm_attached(int64_t *now)
{
    Attachment *self = fm_attachment;
    if (self && self->life == *fm_life) {
        const struct fm_segment *segment = &self->segment->core;
        *now = fm_now(segment);
        if (*now < self->check_at && fm_load(&segment->header->preamble.generation) == self->generation)
            return 1;
    }
    int outcome = fm_attachment_check();
    if (outcome > 0)
        *now = fm_now(&fm_attachment->segment->core);
    return outcome;
}

static inline bool fm_is_detailed(const Attachment *self)
{
    uint32_t choice = fm_load(&self->segment->core.header->detailed_traffic_size);
    return choice == FM_UNCHOSEN ? self->detailed : choice == FM_CHOSEN_ON;
}

/* ---- py_binding.c: the process's cache from names to memory ---- */

struct fm_call_key {
    PyObject *context, *resource, *origin, *request_code;
    bool inbound;
};

struct Binding {
    PyObject_HEAD
    struct fm_call_key key;
    size_t hash;
    Attachment *attachment;
    struct fm_series *series;
    struct fm_stripe *stripe;
    fm_atomic64 *flight;
    uint32_t ordinal;
    int64_t fresh_until; /* the ring has been advanced up to here */
    /* Made while memory or a lane was short, and worth making again from this time on. */
    int64_t retry_at;
    struct fm_plan *plan; /* NULL if no rule or slot concerns it */
    uint64_t generation;  /* the header's, when the plan was made */
};

extern PyTypeObject fm_binding_type;
/* A new reference to the key's binding, or NULL if it has to be made. */
Binding *fm_bound(Attachment *attachment, const struct fm_call_key *key, int64_t now);
/* Make it, attaching again if need be. NULL with no error set if there is nowhere to record. */
Binding *fm_bind(const struct fm_call_key *key, PyObject *parent, int64_t *now);
void fm_bindings_clear(Attachment *attachment);

static inline void fm_binding_advance(Binding *self, int64_t now)
{
    if (fm_unlikely(now >= self->fresh_until))
        self->fresh_until = fm_ring_advance(&self->attachment->segment->core, self->series, now);
}

/* ---- py_frame.c: where in the call tree the running code is ---- */

typedef struct Frame {
    PyObject_HEAD
    struct Frame *outer;
    PyObject *context, *origin, *resource;
    uint64_t open_in; /* open while this is at least the process's life */
    const void *opener;
} Frame;

extern PyTypeObject fm_frame_type, fm_scope_type, fm_branch_type;
extern PyMethodDef fm_frame_functions[];
int fm_frame_init(void);
/* A new reference to the nearest open frame; NULL at the top. */
Frame *fm_frame_current(void);
Frame *fm_frame_new(Frame *outer, PyObject *context, PyObject *origin, PyObject *resource);
int fm_frame_make_current(Frame *frame);
void fm_frame_close(Frame *self);
PyObject *fm_scope_new(PyObject *context, PyObject *origin, PyObject *resource);
PyObject *fm_branch_new(Frame *frame);

/* ---- py_entry.c ---- */

typedef struct {
    PyObject_HEAD
    Binding *binding; /* NULL once ended, or if there was nowhere to record */
    Frame *frame;
    PyObject *response_code;
    int64_t started;
    fm_atomic64 *listed; /* its word among the lane's running calls, if there was one free */
    uint64_t count, received, sent;
    bool failed, detached;
    bool awaits;                    /* its caller will await its turn, and must not be put to sleep */
    struct fm_admission *admission; /* NULL unless it holds something or queues */
} Entry;

extern PyTypeObject fm_entry_type;
extern PyMethodDef fm_entry_functions[];
int fm_entry_init(void);
int fm_entry_exit(Entry *self);

/* ---- py_plan.c, py_chain.c: rules and slots. _rules/checks.py says what each op's fields mean. ---- */

enum fm_op {
    FM_OP_NOTHING,
    FM_OP_REFUSE,
    FM_OP_GATE,
    FM_OP_PERMITS,
    FM_OP_WARM,
    FM_OP_QUEUE,
    FM_OP_SLOW,
    FM_OP_CROWDED,
    FM_OP_BREAKER,
    FM_OP_VALUE_TOKENS,
    FM_OP_VALUE_QUEUE,
    FM_OP_VALUE_PERMITS,
    FM_OP_SLOT,
};

#define FM_MOST_CHECKS 256
#define FM_CHECK_STATES 3
enum { FM_READS = -1, FM_TAKES = -2 };

/* The word of a pool that is set while calls older than its rule, which hold no permit, may be running. */
#define FM_MAY_HAVE_ELDERS 1

struct fm_check {
    int op;
    int source; /* FM_READS, FM_TAKES, or the earlier check that took from the same state */
    bool whole_seconds;
    double limit;
    struct fm_state *state[FM_CHECK_STATES];
    double number[5];
    PyObject *kind, *rule, *states, *helper; /* borrowed from the plan's source */
};

struct fm_plan {
    PyObject *source;
    int count;
    bool watches_exits;
    bool is_partial; /* a check is left out for lack of memory */
    struct fm_check check[];
};

struct fm_admission {
    uint64_t life;
    struct fm_claim *claims;
    size_t claim_count;
    PyObject *on_exit; /* a list of the slots' hooks */
    Binding *waiting;  /* with the rest, set while the call queues */
    PyObject *args;
    int64_t wake_at;
    int passed;
};

extern PyMethodDef fm_plan_functions[];
bool fm_plan_compile(Binding *binding, PyObject *planner);
/* Where a call that queued under one plan goes on in the next, which may be NULL. */
int fm_same_point(const struct fm_plan *old, int passed, const struct fm_plan *plan);
/* How many calls of a pool's node are in flight without a permit. */
uint64_t fm_elders(const struct fm_segment *segment, const struct fm_check *check);
/* 1 if the call is admitted, 0 if it must wait and come again, -1 with Blocked or another error set. */
int fm_chain_enter(Entry *entry, Binding *binding, PyObject *args, int64_t *now);
void fm_chain_exit(const Entry *entry, const Binding *binding, int64_t elapsed);
/* Give back what the call holds, and tell the slots that let it in. */
int fm_admission_end(Entry *entry, const char *outcome, int64_t elapsed);

/* ---- py_metric.c, py_samples.c: the app's own metrics ---- */

extern PyTypeObject fm_metric_type;
extern PyMethodDef fm_metric_functions[];
PyObject *fm_segment_read_samples(Segment *self, PyObject *descriptor);

/* ---- py_asgi.c ---- */

extern PyTypeObject fm_sender_type;
extern PyMethodDef fm_asgi_functions[];
int fm_asgi_init(void);
