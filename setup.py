"""Builds the native kernel where there is a C++ compiler. Everything else about the package is in setup.cfg."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCE = "keras_seq/_native/cpp/kernel.cpp"
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"]
WINDOWS_TARGETS = {"win-amd64": "x86_64-windows-gnu", "win-arm64": "aarch64-windows-gnu"}


def zig_command(target):
    """The start of a command that compiles for `target` with the Clang in the `ziglang` package."""
    return [sys.executable, "-m", "ziglang", "c++", "-target", target, "-mcpu=baseline", *FLAGS]


class BuildKernel(build_ext):
    """Uses Zig's compiler on Windows, since Microsoft's lacks the vector types that the kernel is written in."""

    def build_extension(self, extension):
        target = WINDOWS_TARGETS.get(sysconfig.get_platform())
        if target is None:
            super().build_extension(extension)
            return
        destination = Path(self.get_ext_fullpath(extension.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        # The linker writes other files beside the library.
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.dll")
            if subprocess.call([*zig_command(target), "-shared", SOURCE, "-o", library]) != 0:
                raise CompileError("Zig could not compile the native kernel.")
            shutil.copyfile(library, destination)


if __name__ == "__main__":
    # It lies in a folder that is no package, so that nothing tries to import it.
    kernel = Extension(
        "keras_seq._native.cpp._kernel",
        [SOURCE],
        depends=sorted(header.as_posix() for header in Path(SOURCE).parent.glob("*.h")),
        extra_compile_args=[*FLAGS, "-pthread"],
        extra_link_args=["-pthread"],
        # It is loaded through ctypes and uses nothing of Python's, so one build serves every version.
        py_limited_api=True,
        optional=True,
    )
    setup(
        ext_modules=[kernel],
        cmdclass={"build_ext": BuildKernel},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
