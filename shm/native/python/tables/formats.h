/* The rows of each wire format. Python writes what is around them. */
#pragma once

#include "python/tables/table.h"

/* Each writes from a row on, until it has about this much. So a piece is compressed or sent while it is in the cache.
 */
#define FM_PIECE_BYTES (96 * 1024)

PyObject *fm_table_text(Table *table, PyObject *args);
PyObject *fm_table_protobuf(Table *table, PyObject *args);
PyObject *fm_table_otlp(Table *table, PyObject *args);

/* Frees the buffer, and gives its bytes and the next row. */
static inline PyObject *fm_piece_of(struct fm_buffer *out, size_t next)
{
    PyObject *piece = out->has_failed
                          ? PyErr_NoMemory()
                          : Py_BuildValue("y#n", fm_written(out).bytes, (Py_ssize_t)out->length, (Py_ssize_t)next);
    free(out->bytes);
    return piece;
}
