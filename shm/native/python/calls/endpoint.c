#include "python/calls/endpoint.h"
#include "core/calls/busy.h"

static struct fm_pool pool;

Endpoint *fm_endpoint_new(PyObject *name)
{
    Endpoint *self = fm_pool_take(&pool, &fm_endpoint_type);
    if (self) {
        self->name = Py_NewRef(name);
        self->trace = NULL;
        self->early = NULL;
        self->early_count = 0;
        self->attachment = NULL;
        self->open_in = fm_this_fork();
        self->running = 0;
        self->covered = self->since = 0;
    }
    return self;
}

static void change_requests(Attachment *attachment, int change, int64_t now)
{
    attachment->requests += (uint64_t)change;
    if (attachment->fork_count == *fm_fork_count)
        fm_busy_note(fm_lane(&attachment->segment->core, attachment->seat.lane), attachment->requests, now);
}

void fm_endpoint_begin(Endpoint *self, Attachment *attachment, int64_t now)
{
    self->attachment = (Attachment *)Py_NewRef(attachment);
    change_requests(attachment, 1, now);
}

void fm_endpoint_end(Endpoint *self, int64_t now)
{
    fm_endpoint_note(self, 0, now);
    if (self->attachment)
        change_requests(self->attachment, -1, now);
    Py_CLEAR(self->attachment);
}

Attachment *fm_hold_lane(void)
{
    Attachment *attachment = fm_here()->attachment;
    if (!attachment || attachment->fork_count != *fm_fork_count ||
        fm_load(&attachment->segment->core.header->switched_off))
        return NULL;
    change_requests(attachment, 1, fm_now(&attachment->segment->core));
    return (Attachment *)Py_NewRef(attachment);
}

void fm_release_lane(Attachment *held)
{
    if (held)
        change_requests(held, -1, fm_now(&held->segment->core));
    Py_XDECREF(held);
}

static void endpoint_dealloc(Endpoint *self)
{
    Py_DECREF(self->name);
    Py_XDECREF(self->trace);
    for (size_t i = 0; i < self->early_count; i++) {
        Py_DECREF(self->early[i].parent);
        Py_DECREF(self->early[i].resource);
    }
    if (self->early)
        PyMem_Free(self->early);
    Py_XDECREF(self->attachment);
    fm_pool_give(&pool, self);
}

PyTypeObject fm_endpoint_type =
    FM_TYPE("forkmeter._native.Endpoint", Endpoint, .tp_dealloc = (destructor)endpoint_dealloc);
