/* What stands in for a Flask app's full_dispatch_request(). All that is not usual goes to a step in flask.py.
 *
 * It runs once in a request that has pushed it out of the caches, and there bytecode costs as much as the call itself.
 */
#include "python/calls/flask.h"
#include "python/calls/beginning.h"
#include "python/calls/ending.h"
#include "python/calls/entry.h"
#include "python/calls/request.h"

/* The fields of `_Steps`, which tells what each is. */
enum {
    DISPATCH, CURRENT_REQUEST, CONTEXT, UNMATCHED, NAME, IS_ROOTLESS, METHODS, OTHER_METHOD, ORIGIN, KEY, SETTLED,
    IS_WARY, CROSSING, EARLY_KEYS, LOOK_FIRST, REFUSE, INPUT_KEYS, LOOK_AT_INPUT, FAIL, STANDING_KEY, SHOW,
    FOLLOW, FIELDS
};
#define STEP(field) PyTuple_GET_ITEM(steps, field)

enum { ENVIRON, URL_RULE, RULE, ROOT_PATH, METHOD, STATUS_CODE, RESPONSE, WORDS };
static PyObject *word[WORDS];

static bool is_set(PyObject *flag)
{
    return PyList_Check(flag) && PyList_GET_SIZE(flag) && PyList_GET_ITEM(flag, 0) == Py_True;
}

struct errand {
    PyObject *steps, *const *context;
    Py_ssize_t count;
    PyObject *request, *env;
};

/* Calls a step with an object and a tuple of Flask's own arguments. */
static PyObject *ask(const struct errand *errand, int step, PyObject *first)
{
    PyObject *context = PyTuple_New(errand->count);
    for (Py_ssize_t i = 0; context && i < errand->count; i++)
        PyTuple_SET_ITEM(context, i, Py_NewRef(errand->context[i]));
    PyObject *answer =
        context ? PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(errand->steps, step), first, context, NULL) : NULL;
    Py_XDECREF(context);
    return answer;
}

static int tell(PyObject *step, Entry *call, PyObject *first, PyObject *second)
{
    PyObject *result = PyObject_Vectorcall(step, (PyObject *[]){(PyObject *)call, first, second}, second ? 3 : 2, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *take_error(void)
{
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    if (trace)
        PyException_SetTraceback(error, trace);
    Py_XDECREF(type);
    Py_XDECREF(trace);
    return error;
}

/* Takes the reference. If another error has come since, this is its context. */
static void raise_again(PyObject *error)
{
    if (PyErr_Occurred()) {
        PyObject *later = take_error();
        if (later != error)
            PyException_SetContext(later, error);
        else
            Py_DECREF(error);
        error = later;
    }
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

static PyObject *route_of(PyObject *steps, PyObject *request)
{
    PyObject *rule = PyObject_GetAttr(request, word[URL_RULE]);
    if (!rule || rule == Py_None) {
        Py_XDECREF(rule);
        return rule ? Py_NewRef(STEP(UNMATCHED)) : NULL;
    }
    PyObject *root = PyObject_GetAttr(request, word[ROOT_PATH]);
    PyObject *route = root ? PyObject_GetAttr(rule, word[RULE]) : NULL;
    if (route && !(PyUnicode_CheckExact(root) && !PyUnicode_GET_LENGTH(root) && is_set(STEP(IS_ROOTLESS))))
        Py_SETREF(route, PyObject_Vectorcall(STEP(NAME), (PyObject *[]){root, route}, 2, NULL));
    Py_XDECREF(root);
    Py_DECREF(rule);
    return route;
}

static Entry *begin(PyObject *steps, PyObject *request)
{
    PyObject *route = route_of(steps, request), *origin = NULL, *method = NULL, *code = NULL;
    Entry *call = NULL;
    if (route &&
        (origin = STEP(ORIGIN) == Py_None ? Py_NewRef(fm_empty) : PyObject_CallOneArg(STEP(ORIGIN), request)) &&
        (method = PyObject_GetAttr(request, word[METHOD])) &&
        ((code = PyDict_GetItemWithError(STEP(METHODS), method)) || !PyErr_Occurred()))
        call = fm_begin_request(STEP(CONTEXT), route, origin, code ? code : STEP(OTHER_METHOD), false, NULL, request);
    Py_XDECREF(route);
    Py_XDECREF(origin);
    Py_XDECREF(method);
    return call;
}

/* A 200 whose body is a list of one bytes, sized without headers. */
static bool note_if_plain(Entry *call, PyObject *status, PyObject *body)
{
    bool is_plain;
    int too_large;
    FM_LOCK
    is_plain = PyLong_CheckExact(status) && PyLong_AsLongAndOverflow(status, &too_large) == 200 &&
               PyList_CheckExact(body) && PyList_GET_SIZE(body) == 1 && PyBytes_CheckExact(PyList_GET_ITEM(body, 0)) &&
               call->binding && !fm_is_detailed(call->binding->attachment);
    if (is_plain) {
        Py_XSETREF(call->response_code, Py_NewRef(status));
        call->sent += (uint64_t)PyBytes_GET_SIZE(PyList_GET_ITEM(body, 0));
    }
    FM_UNLOCK
    return is_plain;
}

static int show_standing(PyObject *steps, Entry *call, PyObject *env, PyObject *response)
{
    int has_standing = call->balance.seconds ? 1 : PySequence_Contains(env, STEP(STANDING_KEY));
    return has_standing > 0 ? tell(STEP(SHOW), call, env, response) : has_standing;
}

static int finish(PyObject *steps, Entry *call, PyObject *request, PyObject *response)
{
    PyObject *method = PyObject_GetAttr(request, word[METHOD]);
    PyObject *status = method ? PyObject_GetAttr(response, word[STATUS_CODE]) : NULL;
    PyObject *body = status ? PyObject_GetAttr(response, word[RESPONSE]) : NULL;
    int outcome = -1;
    if (body && PyUnicode_Check(method) && !fm_is_text(method, FM_TEXT("HEAD")) && note_if_plain(call, status, body))
        outcome = fm_entry_answers(call) ? -1 : fm_call_end(call, FM_CALL_FINISHED);
    else if (body)
        outcome = tell(STEP(FOLLOW), call, request, response);
    Py_XDECREF(method);
    Py_XDECREF(status);
    Py_XDECREF(body);
    return outcome;
}

static PyObject *dispatch_within(const struct errand *errand, Entry *call)
{
    PyObject *steps = errand->steps, *env = errand->env, *error = NULL;
    int has_input = fm_has_any(env, STEP(INPUT_KEYS));
    if (has_input < 0 || (has_input && tell(STEP(LOOK_AT_INPUT), call, env, NULL)) ||
        PyObject_SetItem(env, STEP(KEY), STEP(SETTLED)))
        return NULL;
    PyObject *response = PyObject_Vectorcall(STEP(DISPATCH), errand->context, (size_t)errand->count, NULL);
    if (!response)
        error = take_error();
    if (PyObject_DelItem(env, STEP(KEY)))
        PyErr_Clear();
    if (error) {
        tell(STEP(FAIL), call, env, error);
        raise_again(error);
    } else if (show_standing(steps, call, env, response) || finish(steps, call, errand->request, response)) {
        Py_CLEAR(response);
    }
    return response;
}

static PyObject *serve(const struct errand *errand)
{
    PyObject *steps = errand->steps, *answer;
    int is_unusual = is_set(STEP(IS_WARY)) || PyDict_GET_SIZE(STEP(CROSSING))
                         ? 1
                         : fm_has_any(errand->env, STEP(EARLY_KEYS));
    if (is_unusual < 0)
        return NULL;
    if (is_unusual) {
        if ((answer = ask(errand, LOOK_FIRST, errand->request)) != Py_NotImplemented)
            return answer;
        Py_DECREF(answer);
    }
    Entry *call = begin(steps, errand->request);
    if (call) {
        answer = dispatch_within(errand, call);
        Py_DECREF(call);
        return answer;
    }
    if (!PyErr_ExceptionMatches(fm_here()->blocked_error))
        return NULL;
    PyObject *blocked = take_error();
    answer = ask(errand, REFUSE, blocked);
    Py_DECREF(blocked);
    return answer;
}

static PyObject *full_dispatch_request(PyObject *steps, PyObject *const *args, Py_ssize_t count)
{
    struct errand errand = {steps, args, count, PyObject_CallNoArgs(STEP(CURRENT_REQUEST))};
    errand.env = errand.request ? PyObject_GetAttr(errand.request, word[ENVIRON]) : NULL;
    PyObject *response = errand.env ? serve(&errand) : NULL;
    Py_XDECREF(errand.env);
    Py_XDECREF(errand.request);
    return response;
}

static PyObject *flask_dispatcher(PyObject *module, PyObject *steps)
{
    static PyMethodDef definition = {"full_dispatch_request", FM_METHOD(full_dispatch_request), METH_FASTCALL, NULL};
    if (!PyTuple_Check(steps) || PyTuple_GET_SIZE(steps) != FIELDS || !PyUnicode_CheckExact(STEP(CONTEXT)) ||
        !PyDict_Check(STEP(METHODS)) || !PyDict_Check(STEP(CROSSING)) || !PyTuple_Check(STEP(EARLY_KEYS)) ||
        !PyTuple_Check(STEP(INPUT_KEYS)))
        return PyErr_Format(PyExc_TypeError, "expected the steps of a request");
    return PyCFunction_New(&definition, steps);
}

PyMethodDef fm_flask_functions[] = {
    {"flask_dispatcher", flask_dispatcher, METH_O, NULL},
    {0},
};

int fm_flask_init(void)
{
    const char *spellings[WORDS] = {"environ", "url_rule", "rule", "root_path", "method", "status_code", "response"};
    return fm_intern_words(spellings, word, WORDS);
}
