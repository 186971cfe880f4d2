/* Rosters for Python. */
#include "python/limits/admitting.h"
#include "python/segment/attachment.h"
#include "python/support/text.h"
#include "core/limits/roster.h"

static PyObject *admit_to_roster(PyObject *module, PyObject *args)
{
    PyObject *title_object, *name_object;
    struct fm_name title, name;
    unsigned size;
    if (!PyArg_ParseTuple(args, "UUI", &title_object, &name_object, &size) ||
        !fm_encode(title_object, FM_NAME_BYTES, &title) || !fm_encode(name_object, FM_NAME_BYTES, &name))
        return NULL;
    int64_t now;
    int outcome;
    bool is_admitted = true; /* where nothing is recorded, no name takes room */
    FM_LOCK
    if ((outcome = fm_attached(&now)) > 0) {
        Attachment *attachment = fm_here()->attachment;
        fm_atomic64 *visit = fm_begin_visit(attachment);
        is_admitted = fm_roster_admit(&attachment->segment->core, fm_text_of(&title), fm_text_of(&name), size, now);
        fm_end_visit(attachment, visit);
    }
    FM_UNLOCK
    return outcome < 0 ? NULL : PyBool_FromLong(is_admitted);
}

PyMethodDef fm_roster_functions[] = {
    {"admit_to_roster", admit_to_roster, METH_VARARGS, NULL},
    {0},
};
