/* What all files of the binding share.
 *
 * All state private to the process is touched only between FM_LOCK and FM_UNLOCK.
 * With a GIL those are empty. Without one they are a critical section, which like
 * the GIL is let go whenever Python code runs or the thread blocks, so a signal
 * handler, a finalizer or a fork cannot deadlock on it.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core/base.h"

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
#define FM_POOLS false
#else
#define FM_POOLS true
#endif

/* An object of a type that the garbage collector knows is untracked, both when taken and when given. */
static inline void *fm_pool_take(struct fm_pool *pool, PyTypeObject *type)
{
    if (fm_unlikely(!FM_POOLS || !pool->count))
        return PyType_IS_GC(type) ? PyObject_GC_New(PyObject, type) : PyObject_New(PyObject, type);
    PyObject *object = pool->objects[--pool->count];
    Py_SET_REFCNT(object, 1); /* it still has its type */
    return object;
}

static inline void fm_pool_give(struct fm_pool *pool, void *object)
{
    if (FM_POOLS && pool->count < Py_ARRAY_LENGTH(pool->objects))
        pool->objects[pool->count++] = object;
    else
        Py_TYPE((PyObject *)object)->tp_free(object);
}

/* The head of an object that the garbage collector tracks only once it can be part of a cycle. */
typedef struct {
    PyObject_HEAD
    bool is_tracked;
} Trackable;

static inline void fm_track(Trackable *self)
{
    if (!self->is_tracked)
        PyObject_GC_Track(self);
    self->is_tracked = true;
}

extern PyObject *fm_empty, *fm_default_context;
