/* What each interpreter has of its own, so that one process can run several apps. */
#pragma once

#include "python/support/python.h"

/* Set by Python, and described in _native.pyi. */
#define FM_HOOKS(X) \
    X(find_tracer) X(spans) X(trace) \
    X(attach) X(report) X(rules) X(tend) X(tend_while) X(may_wait) X(sleep) X(serving) X(streaming) X(file_size)

/* Once its interpreter has ended, the errors are RuntimeError and every other object is NULL. */
struct fm_interpreter {
    struct Attachment *attachment;
    int64_t attach_at;         /* on the coarse clock: when to try again, if not even private memory was to be had */
    uint64_t detachments;      /* how often Python has asked to attach anew */
    PyObject *frames;          /* the ContextVar that holds the chain of frames */
    PyObject *rows;            /* of the breakdown */
    PyThreadState *collecting; /* the thread that is collecting garbage, before Python 3.12 */
    struct {
#define FM_HOOK(name) PyObject *name;
        FM_HOOKS(FM_HOOK)
#undef FM_HOOK
    } hooks;
    PyObject *blocked_error, *damaged_error, *layout_error;
};

extern struct fm_interpreter fm_first_interpreter;
extern bool fm_several_interpreters;
__attribute__((pure)) struct fm_interpreter *fm_interpreter_by_id(void);

static inline struct fm_interpreter *fm_here(void)
{
    return fm_unlikely(fm_several_interpreters) ? fm_interpreter_by_id() : &fm_first_interpreter;
}

/* Give the running interpreter its state, unless it has one. `detach` is called when a subinterpreter ends. */
int fm_interpreter_begin(void (*detach)(struct fm_interpreter *));
