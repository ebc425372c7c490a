"""Builds the native kernel where there is a C++ compiler. Everything else about the package is in setup.cfg."""

from pathlib import Path

from setuptools import Extension, setup

# It lies in a folder that is no package, so that nothing tries to import it.
KERNEL = Extension(
    "keras_seq._native.cpp._kernel",
    ["keras_seq/_native/cpp/kernel.cpp"],
    depends=sorted(map(str, Path("keras_seq/_native/cpp").glob("*.h"))),
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-pthread"],
    extra_link_args=["-pthread"],
    # It is loaded through ctypes and uses nothing of Python's, so one build serves every version.
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[KERNEL], options={"bdist_wheel": {"py_limited_api": "cp311"}})
