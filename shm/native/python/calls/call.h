/* A call in progress, and what it holds. */
#pragma once

#include "python/calls/binding.h"
#include "python/calls/frame.h"
#include "python/limits/quotas.h"
#include "core/limits/permits.h"

struct fm_admission {
    uint64_t fork_count;
    struct fm_claim *claims;
    size_t claim_count;
    PyObject *on_exit; /* a list of the slots' hooks */
    Binding *waiting;  /* with the rest, set while the call queues */
    PyObject *args;
    int64_t wake_at;
    int passed;
};

typedef struct {
    Trackable head;   /* tracked from when its admission first holds an object of the app's */
    Binding *binding; /* NULL once ended, or if there was nowhere to record */
    Frame *frame;
    PyObject *response_code;
    PyObject *parent; /* the resource that it is an inner call of; NULL for none */
    PyObject *trace;  /* see trace.h; NULL for none */
    int64_t started;
    fm_atomic64 *listed; /* its word in the lane's list, if there was one to be had */
    uint64_t count, received, sent;
    bool failed, cancelled, detached;
    bool is_endpoint;
    bool awaits;                    /* its caller will await its turn, and must not be put to sleep */
    struct fm_admission *admission; /* NULL unless it holds something or queues */
    struct fm_balance balance;      /* with its quotas */
} Entry;

extern PyTypeObject fm_entry_type;
extern struct fm_pool fm_entry_pool;
