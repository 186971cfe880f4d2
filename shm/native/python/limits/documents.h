/* Rule documents for Python. */
#pragma once

#include "python/segment/attachment.h"

extern PyTypeObject fm_hold_type;
extern PyMethodDef fm_document_methods[]; /* of a Segment */
