/* Quotas, as _rules/quota_terms.py gives them. */
#pragma once

#include "python/support/python.h"
#include "core/limits/quotas.h"

/* What a call gives its rules to look at. Each may be NULL. */
struct fm_particulars {
    PyObject *args, *key, *request;
};

extern PyMethodDef fm_quota_functions[], fm_quota_methods[];
bool fm_are_terms(PyObject *terms); /* or sets an error */
/* Find a call's key and its limits, which last as long as the terms. If it is exempt there are none. Python code may
 * run, and then `*now` is read again. False with an error set. */
bool fm_quota_of(const struct fm_segment *segment, PyObject *terms, PyObject *key, PyObject *request, int64_t *now,
                 struct fm_quota *quota);
/* Within a visit. A refusal is noted with its key. */
bool fm_quota_spend(const struct fm_segment *segment, PyObject *terms, const struct fm_quota *quota, uint32_t amount,
                    int64_t now, struct fm_balance *balance);
/* A tuple, or None if no limit has given it. */
PyObject *fm_balance_row(const struct fm_balance *balance);
