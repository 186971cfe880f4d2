"""Make forkmeter's own modules, and no others, find themselves on another platform. Import this before them."""

import builtins
import re
import sys
from types import ModuleType

_OURS = re.compile(r"forkmeter(_collector|_exporter|_pytest)?(\.|$)")

# Modules that a platform lacks, and names that it lacks in those it has.
_ONLY_LINUX = "isal", r"O_(PATH|TMPFILE)|F_OFD_.*|posix_fallocate|sched_.*|pidfd_.*|pipe2|memfd_create|epoll"
_LACKS = {
    "darwin": _ONLY_LINUX,
    "win32": (
        f"{_ONLY_LINUX[0]}|curses|fcntl|grp|posix|pty|pwd|resource|termios",
        f"{_ONLY_LINUX[1]}|O_(DIRECTORY|NOFOLLOW|NONBLOCK|CLOEXEC)|fork|register_at_fork|get(e?[ug]id|sid|pgid|pgrp)"
        "|statvfs|sysconf|uname|killpg|fch(mod|own)|pread|poll|clock_gettime.*|CLOCK_.*|tzset|AF_UNIX|MSG_DONTWAIT"
        "|SIG(HUP|QUIT|KILL|PIPE|CHLD|USR[12]|XFSZ|ALRM|WINCH)|PROT_.*|MAP_.*",
    ),
}
_SYSTEM = {"fcntl", "mmap", "os", "select", "signal", "socket", "sys", "time"}


def pretend(platform):
    modules, names = _LACKS[platform]
    real_import = builtins.__import__

    def as_seen_there(module):
        def look_up(name):
            if re.fullmatch(names, name):
                raise AttributeError(f"{platform} has no {module.__name__}.{name}")
            return platform if (module, name) == (sys, "platform") else getattr(module, name)

        view = ModuleType(module.__name__)
        view.__getattr__ = look_up
        return view

    def import_there(name, globals=None, locals=None, fromlist=(), level=0):
        is_ours = _OURS.match((globals or {}).get("__name__", ""))
        if is_ours and re.fullmatch(modules, name):
            raise ModuleNotFoundError(f"{platform} has no module {name}")
        module = real_import(name, globals, locals, fromlist, level)
        return as_seen_there(module) if is_ours and name in _SYSTEM else module

    builtins.__import__ = import_there
