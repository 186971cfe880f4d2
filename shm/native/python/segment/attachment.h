/* An interpreter's place in a segment. */
#pragma once

#include "python/segment/segment.h"
#include "core/segment/index.h"
#include "core/sweep/sweep.h"

typedef struct Binding Binding;

typedef struct Attachment {
    PyObject_HEAD
    Segment *segment;
    uint64_t fork_count;    /* the value of *fm_fork_count in the process that attached */
    uint64_t change_count;  /* the header's, when last checked */
    uint64_t attachment_id; /* tells it from every other attachment of this process and its ancestors */
    int64_t check_at, coarse_check_at;
    Binding **bindings; /* open addressing */
    size_t mask, bound;
    bool detailed; /* the app's own detailed_traffic_size */
    bool has_served; /* an inbound call has been looked up */
    uint32_t complaints; /* a copy of the lane's, for children to inherit */
    struct fm_seat seat;
    uint64_t requests;  /* in hand */
    PyObject *planner;  /* gives each binding its checks; NULL while there are no rules or slots */
    PyObject *holds;    /* a dict in which Python keeps this process's rules alive */
    uint64_t rules_version; /* differs whenever the rules in force may; 0 until they have been read */
    int64_t rules_since;
} Attachment;

/* Counts up through forks, and reads 0 in a child until fm_this_fork() has run there. */
extern uint64_t *fm_fork_count;
extern PyTypeObject fm_attachment_type;
extern PyMethodDef fm_attachment_functions[];
int fm_attachment_init(void);
uint64_t fm_this_fork(void);
void fm_bindings_clear(Attachment *attachment);
void fm_detach(struct fm_interpreter *interpreter);
int fm_attachment_check(void);
/* Tell Python of the attachment's first inbound call. Returns as fm_attached(). */
int fm_begin_serving(int64_t *now);
/* After a hook raised: -1 if the app should see that, or 0 with the error cleared. */
int fm_hook_failed(void);

/* Make this interpreter's attachment fit to record into and read its clock. Returns 1, or 0 if there is
 * nowhere to record, or -1 if Python code that ran meanwhile raised. */
static inline int fm_attached(int64_t *now)
{
    Attachment *self = fm_here()->attachment;
    if (self && self->fork_count == *fm_fork_count) {
        const struct fm_segment *segment = &self->segment->core;
        *now = fm_now(segment);
        if (*now < self->check_at && fm_load(&segment->header->preamble.change_count) == self->change_count)
            return 1;
    }
    int outcome = fm_attachment_check();
    if (outcome > 0)
        *now = fm_now(&fm_here()->attachment->segment->core);
    return outcome;
}

static inline fm_atomic64 *fm_begin_visit(Attachment *self) { return fm_visit(&self->segment->core, &self->seat); }

/* Python code can fork in the middle of a visit, which is then the parent's to end. */
static inline void fm_end_visit(Attachment *self, fm_atomic64 *visit)
{
    if (self->fork_count == *fm_fork_count)
        fm_leave(&self->segment->core, &self->seat, visit);
}

static inline bool fm_is_detailed(const Attachment *self)
{
    uint32_t choice = fm_load(&self->segment->core.header->detailed_traffic_size);
    return choice == FM_UNCHOSEN ? self->detailed : choice == FM_CHOSEN_ON;
}
