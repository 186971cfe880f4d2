/* forkmeter._native: puts the other files' types and functions into one module. */
#include "native.h"

PyObject *fm_empty, *fm_default_context;
PyObject *fm_blocked_error, *fm_damaged_error, *fm_layout_error;

static bool import_errors(void)
{
    PyObject *errors = PyImport_ImportModule("forkmeter._errors");
    bool found = errors && (fm_blocked_error = PyObject_GetAttrString(errors, "Blocked")) &&
                 (fm_damaged_error = PyObject_GetAttrString(errors, "DamagedSegmentError")) &&
                 (fm_layout_error = PyObject_GetAttrString(errors, "LayoutError"));
    Py_XDECREF(errors);
    return found;
}

static bool fill(PyObject *module)
{
    PyTypeObject *types[] = {&fm_segment_type, &fm_attachment_type, &fm_binding_type, &fm_frame_type,
                             &fm_scope_type,   &fm_branch_type,     &fm_entry_type,   &fm_method_type,
                             &fm_sender_type,  &fm_hold_type,       &fm_metric_type};
    PyMethodDef *functions[] = {fm_segment_functions, fm_attachment_functions, fm_frame_functions,
                                fm_entry_functions,   fm_asgi_functions,       fm_plan_functions,
                                fm_metric_functions};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]))
            return false;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(functions); i++)
        if (PyModule_AddFunctions(module, functions[i]))
            return false;
#define NUMBER(name) !PyModule_AddIntConstant(module, #name, FM_##name)
#define TEXT(name) !PyModule_AddStringConstant(module, #name, FM_##name)
    return NUMBER(LAYOUT) && NUMBER(MIN_SERIES) && NUMBER(MAX_SERIES) && NUMBER(MAX_WORKERS) &&
           NUMBER(MAX_BOUNDS) && NUMBER(TICK_NS) && NUMBER(DOCUMENTS) && NUMBER(LARGEST_DOCUMENT) &&
           NUMBER(MOST_CHECKS) && NUMBER(PAST_SECONDS) && TEXT(OVERFLOW) && TEXT(DEFAULT_CONTEXT);
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "forkmeter._native", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (!(fm_empty = PyUnicode_InternFromString("")) ||
        !(fm_default_context = PyUnicode_InternFromString(FM_DEFAULT_CONTEXT)) || !import_errors() ||
        !fill(module) || fm_reader_init(module) || fm_attachment_init() || fm_frame_init() ||
        fm_entry_init() || fm_asgi_init())
        Py_CLEAR(module);
    return module;
}
