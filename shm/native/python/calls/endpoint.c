#include "python/calls/endpoint.h"
#include "core/calls/busy.h"

static struct fm_pool pool;

Endpoint *fm_endpoint_new(PyObject *name)
{
    Endpoint *self = fm_pool_take(&pool, &fm_endpoint_type);
    if (self) {
        self->name = Py_NewRef(name);
        self->rows = self->early = NULL;
        self->attachment = NULL;
        self->open_in = fm_this_fork();
        self->running = 0;
        self->covered = self->since = 0;
    }
    return self;
}

static void change_requests(Attachment *attachment, int change, int64_t now)
{
    bool was_busy = attachment->requests;
    attachment->requests += (uint64_t)change;
    if (attachment->fork_count == *fm_fork_count)
        fm_busy_note(fm_lane(&attachment->segment->core, attachment->seat.lane), was_busy, attachment->requests, now);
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

void fm_endpoint_give_up(Endpoint *self)
{
    self->open_in = 0;
    if (self->attachment && self->attachment->fork_count == *fm_fork_count)
        fm_endpoint_end(self, fm_now(&self->attachment->segment->core));
}

static void endpoint_dealloc(Endpoint *self)
{
    if (fm_unlikely(self->attachment))
        fm_endpoint_give_up(self);
    Py_XDECREF(self->early);
    Py_DECREF(self->name);
    Py_XDECREF(self->rows);
    Py_XDECREF(self->attachment);
    fm_pool_give(&pool, self);
}

PyTypeObject fm_endpoint_type =
    FM_TYPE("forkmeter._native.Endpoint", Endpoint, .tp_dealloc = (destructor)endpoint_dealloc);
