/* Included first, this tells ThreadSanitizer what it cannot see in a CPython that was built without it: that a block is
 * freed before it is handed out again, and when FM_LOCK is taken and let go. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <sanitizer/tsan_interface.h>

static inline void *fm_taken(void *block) { return __tsan_acquire(block), block; }
static inline void *fm_given(void *block) { return __tsan_release(block), block; }

#undef PyObject_New
#undef PyObject_GC_New
#define PyObject_New(Type, type) ((Type *)fm_taken(_PyObject_New(type)))
#define PyObject_GC_New(Type, type) ((Type *)fm_taken(_PyObject_GC_New(type)))
#define tp_free(block) tp_free(fm_given(block))
#define PyObject_Free(block) PyObject_Free(fm_given(block))
#define PyObject_GC_Del(block) PyObject_GC_Del(fm_given(block))

#include "python/support/python.h"

__attribute__((weak)) _Thread_local int fm_lock_depth;
static inline void fm_let_go(void) { if (fm_lock_depth) __tsan_release(&fm_lock); }
static inline void *fm_take_back(void *result) { if (fm_lock_depth) __tsan_acquire(&fm_lock); return result; }

#undef FM_LOCK
#undef FM_UNLOCK
#define FM_LOCK Py_BEGIN_CRITICAL_SECTION(fm_lock); fm_lock_depth++; fm_take_back(NULL);
#define FM_UNLOCK fm_let_go(); fm_lock_depth--; Py_END_CRITICAL_SECTION();

/* The lock is let go whenever Python code blocks, which a call or a finalizer can. */
#define FM_MAY_BLOCK(call) (fm_let_go(), fm_take_back(call))
#undef Py_DECREF
#define Py_DECREF(object) ((void)FM_MAY_BLOCK(((Py_DECREF)((PyObject *)(object)), NULL)))
#define PyObject_CallFunction(...) FM_MAY_BLOCK(PyObject_CallFunction(__VA_ARGS__))
#define PyObject_CallFunctionObjArgs(...) FM_MAY_BLOCK(PyObject_CallFunctionObjArgs(__VA_ARGS__))
#define PyObject_CallOneArg(...) FM_MAY_BLOCK(PyObject_CallOneArg(__VA_ARGS__))
