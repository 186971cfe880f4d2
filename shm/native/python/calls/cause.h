/* What the exception that ends a call says about it. */
#pragma once

#include "python/support/python.h"

/* From the mildest to the gravest. */
enum fm_cause {
    FM_CAUSE_HARMLESS, /* a refusal, a generator that is closed, Ctrl-C or a clean exit */
    FM_CAUSE_CANCEL,   /* the caller lost interest, which may be nobody's fault */
    FM_CAUSE_FAILURE,  /* any exception not named here: timeouts are often BaseExceptions, to get past `except` */
    FM_CAUSE_DEATH,    /* an exit with a failing status, which is how gunicorn ends a worker that timed out */
};

/* As __exit__ is given them. An exception group is as grave as its gravest member. Never raises. */
enum fm_cause fm_cause_of(PyObject *type, PyObject *exception);
