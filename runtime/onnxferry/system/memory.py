"""The most memory that this process has held."""

import re
import sys
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    def peak_memory() -> int:
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two DWORDs, and then the peak working set.
        ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(wintypes.HANDLE(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])

elif sys.platform == "linux":

    def peak_memory() -> int:
        # `getrusage` would count what the parent held when it started this process.
        return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])

else:
    import resource

    def peak_memory() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
