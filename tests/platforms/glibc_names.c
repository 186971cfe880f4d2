/* What Debian's static OpenSSL, SQLite, zlib and libffi ask of glibc and musl lacks. Only make-musl's CPython has it. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#define WITH_REST(last, call)                                                                                          \
    va_list rest;                                                                                                      \
    va_start(rest, last);                                                                                              \
    int result = call;                                                                                                 \
    va_end(rest);                                                                                                      \
    return result

long __fdelt_chk(long fd) { return fd / 64; }
void *__memcpy_chk(void *to, const void *from, size_t size, size_t room) { return memcpy(to, from, size); }
void *__memset_chk(void *to, int byte, size_t size, size_t room) { return memset(to, byte, size); }
char *__strcat_chk(char *to, const char *from, size_t room) { return strcat(to, from); }
int __vfprintf_chk(FILE *to, int flag, const char *format, va_list rest) { return vfprintf(to, format, rest); }
int __fprintf_chk(FILE *to, int flag, const char *format, ...) { WITH_REST(format, vfprintf(to, format, rest)); }
int __syslog_chk(int level, int flag, const char *format, ...) { WITH_REST(format, (vsyslog(level, format, rest), 0)); }
int fcntl64(int fd, int command, ...) { WITH_REST(command, fcntl(fd, command, va_arg(rest, void *))); }

int __vsnprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, va_list rest)
{
    return vsnprintf(to, size, format, rest);
}

int __snprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, ...)
{
    WITH_REST(format, vsnprintf(to, size, format, rest));
}

int __sprintf_chk(char *to, int flag, size_t room, const char *format, ...)
{
    WITH_REST(format, vsprintf(to, format, rest));
}

/* For OpenSSL's asynchronous jobs, which CPython never starts. */
int getcontext(void *context) { return -1; }
int setcontext(const void *context) { return -1; }
void makecontext(void *context, void (*function)(void), int count, ...) {}
