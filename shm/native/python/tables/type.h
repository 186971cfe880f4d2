/* A table as Python has it. _native.pyi describes the methods. */
#pragma once

#include "python/tables/table.h"

extern PyTypeObject fm_table_type;
/* Whether it is a table that has these labels and values. If not, it sets an error. */
bool fm_is_table_of(PyObject *object, unsigned labels, unsigned values);
