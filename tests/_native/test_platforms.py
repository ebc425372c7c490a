"""The kernel, cross-compiled with the compiler and the flags that `setup.py` uses on Windows."""

import os
import re
import runpy
import shutil
import struct
import subprocess
from unittest import mock

import numpy as np
import pytest

from keras_seq._native import library
from tests._native import exact
from tests._native.processes import CPP
from tests.helpers import ROOT, thorough

pytest.importorskip("ziglang")
pytestmark = pytest.mark.slow

OPERATIONS = [name for header in CPP.glob("*.h") for name in re.findall(r"^EXPORT\((\w+)", header.read_text(), re.M)]
NAMESPACES = {4: "portable", 8: "avx2", 16: "avx512"}


def compile_for(target, *arguments):
    zig_command = runpy.run_path(ROOT / "setup.py")["zig_command"]
    result = subprocess.run([*zig_command(target), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def widths_of(target):
    return [4, 8, 16] if target.startswith("x86_64") else [4]


def assert_exports_everything(path, target):
    content = path.read_bytes()
    wanted = [f"keras_seq_{name}_{lanes}" for name in OPERATIONS for lanes in widths_of(target)]
    assert len(wanted) >= 10
    assert [name for name in wanted if name.encode() not in content] == []


@pytest.mark.parametrize(
    "target", ["x86_64-windows-gnu", "aarch64-macos", "aarch64-linux-gnu", thorough("x86_64-macos")]
)
def test_it_compiles_without_a_warning(target, tmp_path):
    """Linking first builds the C++ library for the target, which takes minutes."""
    path = tmp_path / "kernel.o"
    compile_for(target, "-O0", "-fno-sanitize=undefined", "-Wall", "-Werror", "-c", CPP / "kernel.cpp", "-o", path)
    assert_exports_everything(path, target)


@pytest.mark.thorough
@pytest.mark.parametrize(("target", "name"), [("x86_64-windows-gnu", "kernel.dll"), ("aarch64-macos", "kernel.dylib")])
def test_it_links(target, name, tmp_path):
    compile_for(target, "-shared", CPP / "kernel.cpp", "-o", tmp_path / name)
    assert_exports_everything(tmp_path / name, target)


class Relay:
    """Stands in for `library.run`, and has `relay.cpp` do the work."""

    def __init__(self, process):
        self._process = process
        self.widest = self._read_word()

    def run(self, operation, **fields):
        request = [f"{operation}_{library.widest_vector()}".encode().ljust(64, b"\0"), struct.pack("q", len(fields))]
        arrays = []
        for value in fields.values():
            is_array = isinstance(value, np.ndarray)
            if is_array and value.size:
                arrays.append(value)
                request += [struct.pack("q", value.nbytes), value.tobytes()]
            else:
                request.append(struct.pack("qq", 0, 0 if is_array else value or 0))
        self._process.stdin.write(b"".join(request))
        self._process.stdin.flush()
        assert self._read_word() == 0
        for array in arrays:
            assert self._process.stdout.readinto(array.data.cast("B")) == array.nbytes

    def _read_word(self):
        return struct.unpack("q", self._process.stdout.read(8))[0]


def build_relay(target, folder):
    entries = []
    for header in CPP.glob("*.h"):
        for name in re.findall(r"^EXPORT\((\w+)", header.read_text(), re.M):
            for lanes in widths_of(target):
                entries.append(f'{{"{name}_{lanes}", {NAMESPACES[lanes]}::{header.stem}::keras_seq_{name}_{lanes}}},')
    (folder / "operations.inc").write_text("\n".join(entries))
    compile_for(target, "-I", CPP, "-I", folder, ROOT / "tests/_native/relay.cpp", "-o", folder / "relay.exe")
    return folder / "relay.exe"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("target", "emulator"), [("x86_64-windows-gnu", "wine"), ("aarch64-linux-musl", "qemu-aarch64")]
)
def test_every_operation_under_an_emulator(target, emulator, tmp_path):
    if not shutil.which(emulator):
        pytest.skip(f"needs {emulator}")
    command = [emulator, build_relay(target, tmp_path)]
    environment = {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all", **os.environ}
    rng = np.random.default_rng(0)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        relay = Relay(process)
        for lanes in [lanes for lanes in widths_of(target) if lanes <= relay.widest]:
            with mock.patch.multiple(library, run=relay.run, widest_vector=lambda n=lanes: n, _WORK_PER_THREAD=1):
                for check in exact.CHECKS * 20:
                    check(rng, int(rng.integers(1, 4)))
    assert process.returncode == 0
