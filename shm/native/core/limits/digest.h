/* What stands for a quota's key, which may be a secret, everywhere but in the worker that was given it. */
#pragma once

#include "core/base.h"

/* The same on every host and in every release, so that rules can name it and hosts can share its budget. */
uint64_t fm_key_digest(struct fm_text key);
