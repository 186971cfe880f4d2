/* forkmeter._native: puts the other files' types and functions into one module. */
#include "python/calls/asgi.h"
#include "python/calls/beginning.h"
#include "python/calls/breakdown.h"
#include "python/calls/flask.h"
#include "python/limits/admitting.h"
#include "python/limits/documents.h"
#include "python/limits/leases.h"
#include "python/reading/durations.h"
#include "python/reading/reading.h"
#include "python/samples/metric.h"
#include "python/segment/carrying.h"
#include "python/sql/fetch.h"
#include "python/sql/sqlite.h"
#include "python/sql/types.h"
#include "python/support/atomic.h"
#include "python/support/method.h"
#include "python/tables/messages.h"
#include "python/tables/type.h"
#include "core/limits/controls.h"
#include "core/limits/documents.h"

#define NUMBER(name) {#name, FM_##name},
static const struct {
    const char *name;
    long value;
} numbers[] = {
    NUMBER(LAYOUT) NUMBER(MIN_SERIES) NUMBER(MAX_SERIES) NUMBER(MAX_WORKERS) NUMBER(MAX_BOUNDS) NUMBER(TICK_NS)
    NUMBER(MIN_KEYS) NUMBER(MAX_KEYS) NUMBER(LARGEST_LIMIT) FM_REACHES(NUMBER)
    NUMBER(PAST_SECONDS) NUMBER(DOCUMENTS) NUMBER(LARGEST_DOCUMENT)
    FM_OPS(NUMBER) FM_MEASURES(NUMBER) FM_BREAKER_STATES(NUMBER) FM_TROUBLES(NUMBER) NUMBER(FROM_PRIVATE_MEMORY)
    NUMBER(MOST_CHECKS) NUMBER(CHECK_NUMBERS) NUMBER(READS) NUMBER(TAKES) NUMBER(WARM_LIMIT)
    FM_SHARINGS(NUMBER) NUMBER(GAUGE_SHOWN) NUMBER(GAUGE_MARK) NUMBER(GAUGE_CELLS) NUMBER(FIRST_EXEMPLAR)
    FM_MERGES(NUMBER) FM_METRIC_KINDS(NUMBER)
    NUMBER(ZERO_BUCKET) NUMBER(COUNT_BITS)
    NUMBER(SQLITE) NUMBER(POSTGRESQL) NUMBER(MYSQL)
};

static bool import_error(const char *name, PyObject **error)
{
    PyObject *errors = PyImport_ImportModule("forkmeter._errors");
    PyObject *found = errors ? PyObject_GetAttrString(errors, name) : NULL;
    Py_XDECREF(errors);
    if (found)
        Py_SETREF(*error, found);
    return found;
}

static bool fill(PyObject *module)
{
    PyTypeObject *types[] = {&fm_segment_type, &fm_attachment_type, &fm_binding_type, &fm_frame_type,
                             &fm_scope_type,   &fm_branch_type,     &fm_entry_type,   &fm_method_type,
                             &fm_sender_type,  &fm_hold_type,       &fm_metric_type,
                             &fm_endpoint_type, &fm_row_type,       &fm_rows_type,      &fm_sqlite_method_type,
                             &fm_table_type};
    PyMethodDef *functions[] = {fm_segment_functions, fm_attachment_functions, fm_frame_functions,
                                fm_entry_functions,   fm_asgi_functions,       fm_plan_functions,
                                fm_flask_functions,
                                fm_metric_functions,  fm_atomic_functions,     fm_carrying_functions,
                                fm_verb_functions,    fm_type_functions,       fm_sqlite_functions,
                                fm_fetch_functions,   fm_roster_functions,
                                fm_durations_functions, fm_quota_functions};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]))
            return false;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(functions); i++)
        if (PyModule_AddFunctions(module, functions[i]))
            return false;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(numbers); i++)
        if (PyModule_AddIntConstant(module, numbers[i].name, numbers[i].value))
            return false;
    return !PyModule_AddStringConstant(module, "OVERFLOW", FM_OVERFLOW) &&
           !PyModule_AddStringConstant(module, "BREAKDOWN", FM_BREAKDOWN) &&
           !PyModule_AddStringConstant(module, "DEFAULT_CONTEXT", FM_DEFAULT_CONTEXT);
}

static bool prepare_process(void)
{
    static bool prepared;
    if (prepared)
        return true;
    PyMethodDef *segment_methods[] = {fm_series_methods, fm_seconds_methods, fm_state_methods, fm_sample_methods,
                                      fm_document_methods, fm_quota_methods, fm_lease_methods};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(segment_methods); i++)
        if (fm_add_methods(&fm_segment_type, segment_methods[i]))
            return false;
    /* The fork handlers come last: set twice after a failure, they would deadlock. */
    return prepared = (fm_empty = PyUnicode_InternFromString("")) &&
                      (fm_default_context = PyUnicode_InternFromString(FM_DEFAULT_CONTEXT)) && !fm_frame_init() &&
                      !fm_entry_init() && !fm_asgi_init() && !fm_flask_init() &&
                      !fm_sqlite_init() && !fm_attachment_init();
}

static bool prepare_interpreter(void)
{
    if (fm_interpreter_begin(fm_detach))
        return false;
    struct fm_interpreter *here = fm_here();
    return (here->frames || !fm_frames_begin()) && import_error("Blocked", &here->blocked_error) &&
           import_error("DamagedSegmentError", &here->damaged_error) &&
           import_error("LayoutError", &here->layout_error);
}

static int execute(PyObject *module)
{
    return fill(module) && !fm_rows_init(module) && prepare_process() && prepare_interpreter() ? 0 : -1;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, execute},
#ifdef Py_mod_multiple_interpreters
    /* Types and pooled objects are shared. This refuses interpreters with their own GIL or allocator.
     * Python does not apply it to those of Py_NewInterpreter(), as uWSGI's and mod_wsgi's are. */
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "forkmeter._native", .m_slots = slots};
    return PyModuleDef_Init(&definition);
}
