/* Finding an interpreter's state, and emptying it when the interpreter ends.
 *
 * Only interpreters that share one GIL get here (see module.c), and it guards the list.
 * A state is never freed, because a caller may be pointing at it. The next interpreter reuses it.
 */
#include "python/support/interpreter.h"

#define KEY "forkmeter._native"
#define MAIN 0
#define VACANT (-1)

struct fm_interpreter fm_first_interpreter;
bool fm_several_interpreters;

static struct place {
    int64_t id;
    struct fm_interpreter *state;
    void (*detach)(struct fm_interpreter *);
    struct place *next;
} first = {.id = VACANT, .state = &fm_first_interpreter};

/* For finalizers that run after their interpreter has given up its place. */
static struct fm_interpreter nowhere;

static struct fm_interpreter empty(void)
{
    PyObject *error = PyExc_RuntimeError;
    return (struct fm_interpreter){.blocked_error = Py_NewRef(error), .damaged_error = Py_NewRef(error),
                                   .layout_error = Py_NewRef(error)};
}

static struct place *place_of(int64_t id)
{
    struct place *place = &first;
    while (place && place->id != id)
        place = place->next;
    return place;
}

struct fm_interpreter *fm_interpreter_by_id(void)
{
    struct place *place = place_of(PyInterpreterState_GetID(PyInterpreterState_Get()));
    return place ? place->state : &nowhere;
}

static struct place *add_place(void)
{
    struct {
        struct place place;
        struct fm_interpreter state;
    } *made = calloc(1, sizeof *made);
    if (!made)
        return (void *)PyErr_NoMemory();
    made->place = (struct place){.id = VACANT, .state = &made->state, .next = first.next};
    nowhere = empty();
    fm_several_interpreters = true;
    return first.next = &made->place;
}

/* The main interpreter keeps everything, so that calls count until the process is gone. */
static void on_end(PyObject *capsule)
{
    struct place *place = PyCapsule_GetPointer(capsule, KEY);
    if (place->id == MAIN)
        return;
    struct fm_interpreter old = *place->state;
    *place->state = empty();
    place->id = VACANT;
    place->detach(&old);
#define DROP(name) Py_XDECREF(old.hooks.name);
    FM_HOOKS(DROP)
    Py_XDECREF(old.frames);
    Py_XDECREF(old.rows);
    Py_DECREF(old.blocked_error);
    Py_DECREF(old.damaged_error);
    Py_DECREF(old.layout_error);
}

int fm_interpreter_begin(void (*detach)(struct fm_interpreter *))
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    /* Python clears this dictionary after the interpreter's modules and threads. */
    PyObject *lasting = PyInterpreterState_GetDict(interpreter);
    if (!lasting) {
        PyErr_NoMemory();
        return -1;
    }
    if (PyDict_GetItemString(lasting, KEY))
        return 0;
    /* The id has a place already if Python was finalized and started again. */
    int64_t id = PyInterpreterState_GetID(interpreter);
    struct place *place = place_of(id);
    if (!place && !(place = place_of(VACANT)) && !(place = add_place()))
        return -1;
    place->id = id;
    place->detach = detach;
    *place->state = empty();
    PyObject *capsule = PyCapsule_New(place, KEY, on_end);
    int failed = !capsule || PyDict_SetItemString(lasting, KEY, capsule);
    Py_XDECREF(capsule);
    return failed ? -1 : 0;
}
