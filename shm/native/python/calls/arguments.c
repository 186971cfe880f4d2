#include "python/calls/arguments.h"

PyObject *fm_keywords[KEYWORDS];

int fm_arguments_init(void)
{
    static const char *const spellings[KEYWORDS] = {"resource", "origin",   "request_code", "inbound", "count",
                                                    "args",     "detached", "key",          "received", "sent"};
    return fm_intern_words(spellings, fm_keywords, KEYWORDS);
}
