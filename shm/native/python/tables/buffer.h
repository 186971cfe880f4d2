/* Bytes that grow. Once memory has run out nothing more is added, so one check at the end is enough. */
#pragma once

#include "python/support/text.h"

#include <stdlib.h>

struct fm_buffer {
    char *bytes;
    size_t length, capacity;
    bool has_failed;
};

/* Where the next bytes go, with room for that many, or NULL. Offsets stay within 32 bits. */
static inline void *fm_reserve(struct fm_buffer *buffer, size_t more)
{
    if (fm_unlikely(buffer->length + more >= buffer->capacity)) {
        size_t capacity = 2 * buffer->length + more + 256;
        char *bytes = buffer->has_failed || capacity > UINT32_MAX ? NULL : realloc(buffer->bytes, capacity);
        if ((buffer->has_failed = !bytes))
            return NULL;
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }
    return buffer->bytes + buffer->length;
}

static inline void fm_write(struct fm_buffer *buffer, struct fm_text text)
{
    void *end = fm_reserve(buffer, text.length);
    if (end && text.length) {
        memcpy(end, text.bytes, text.length);
        buffer->length += text.length;
    }
}

static inline struct fm_text fm_written(const struct fm_buffer *buffer)
{
    return (struct fm_text){buffer->bytes ? buffer->bytes : "", buffer->length};
}
