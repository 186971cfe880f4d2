/* The methods that meter sqlite3. */
#pragma once

#include "python/sql/verb.h"

extern PyTypeObject fm_sqlite_method_type;
extern PyMethodDef fm_sqlite_functions[];
int fm_sqlite_init(void);
