/* The verb of an SQL statement. */
#pragma once

#include "python/support/python.h"

enum fm_dialect { FM_SQLITE, FM_POSTGRESQL, FM_MYSQL };

/* A borrowed str from a fixed list, or None if the text is empty or is no text. Never raises. */
PyObject *fm_verb_of(PyObject *statement, enum fm_dialect dialect);

extern PyMethodDef fm_verb_functions[];
int fm_verb_init(void);
