"""Builds the C core on Linux, and leaves it out elsewhere. Everything else is in pyproject.toml."""

import os
import sysconfig
from glob import glob

from setuptools import Extension, setup

TARGET = sysconfig.get_platform()  # $_PYTHON_HOST_PLATFORM names another, such as win-amd64

FLAGS = ["-std=gnu11", "-O2", "-flto=auto", "-fvisibility=hidden", "-fno-plt"]
if TARGET.endswith("x86_64"):
    FLAGS.append("-mcx16")  # the 16-byte compare-and-swap of base.h
WARNINGS = ["-Wall", "-Wextra", "-Wno-unused-parameter", "-Wno-missing-field-initializers"]
if os.environ.get("FORKMETER_STRICT_BUILD"):
    WARNINGS.append("-Werror")
if os.environ.get("FORKMETER_SANITIZE"):
    FLAGS += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-wrapv"]

CORE = Extension(
    "forkmeter._native",
    sources=sorted(glob("shm/native/**/*.c", recursive=True)),
    depends=sorted(glob("shm/native/**/*.h", recursive=True)),
    include_dirs=["shm/native"],
    define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=FLAGS + WARNINGS,
    extra_link_args=FLAGS,
    libraries=["m"],
)

if "linux" in TARGET:
    setup(ext_modules=[CORE])
else:
    # The wheel names its platform. One for "any" would be chosen on Linux too, in place of building the core.
    tag = "macosx-10.9-universal2" if TARGET.startswith("macosx") else TARGET  # which every Mac takes
    setup(options={"bdist_wheel": {"plat_name": tag}})
