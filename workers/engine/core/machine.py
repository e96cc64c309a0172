"""What outputs can depend on besides the journal. It is only reported, and never changes an output."""

import platform
from functools import cache
from importlib.metadata import version

import msgspec
import numba
from llvmlite import binding


class Machine(msgspec.Struct, frozen=True):
    """An empty field is one that an earlier version did not note."""

    version: str = ""
    cpu: str = ""
    c_library: str = ""

    def differences(self, here: "Machine") -> list[str]:
        if not self.cpu:
            return ["an earlier version of Thalweg"]
        facts = (
            ("Thalweg", self.version, here.version),
            ("the CPU", self.cpu, here.cpu),
            ("the C library", self.c_library, here.c_library),
        )
        return [f"{name} {there} (here {ours})" for name, there, ours in facts if there != ours]


@cache
def this_machine() -> Machine:
    cpu = f"{platform.machine()} {numba.config.CPU_NAME or binding.get_host_cpu_name()}"
    features = binding.get_host_cpu_features()
    # A virtual machine can hide these, whatever the CPU's name.
    if not (features.get("avx2", True) and features.get("fma", True)):
        cpu += " without AVX2 or FMA"
    return Machine(version("thalweg"), cpu, " ".join(platform.libc_ver()).strip() or platform.system())
