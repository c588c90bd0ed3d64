"""A Windows job object: it holds a child and all its descendants, and the system ends them when the agent dies."""

import ctypes
import sys
import time
import weakref
from ctypes import byref, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof

_ACCOUNTING, _EXTENDED_LIMITS = 1, 9  # JOBOBJECTINFOCLASS
# Leaving the job is not allowed as well, since Git's bash would then take every program out of it.
_KILL_ON_JOB_CLOSE = 0x2000
_ACCESS = 0x0001 | 0x0100 | 0x0800  # PROCESS_TERMINATE, PROCESS_SET_QUOTA, PROCESS_SUSPEND_RESUME
_END_TIMEOUT = 1.0  # seconds


class _BasicLimits(ctypes.Structure):
    """Mirrors JOBOBJECT_BASIC_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    """Mirrors JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicLimits), ("io", c_uint64 * 6), ("memory", c_size_t * 4))


class _Accounting(ctypes.Structure):
    """Mirrors JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", c_uint32),
        ("total", c_uint32),
        ("active", c_uint32),
        ("terminated", c_uint32),
    )


class Job:
    """Takes a child that was started suspended, so that nothing it starts is missed, and lets it run.

    Only this object has the job's handle, so the processes also end when it is dropped. Raises OSError.
    """

    def __init__(self, pid: int) -> None:
        process = c_void_p(_call("OpenProcess", _ACCESS, False, pid))
        try:
            self._handle = c_void_p(_call("CreateJobObjectW", None, None))
            weakref.finalize(self, _call, "CloseHandle", self._handle)
            limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
            _call("SetInformationJobObject", self._handle, _EXTENDED_LIMITS, byref(limits), sizeof(limits))
            _call("AssignProcessToJobObject", self._handle, process)
            _ntdll.NtResumeProcess(process)  # ResumeThread needs a handle that `subprocess` has closed
        except OSError:
            _kernel.TerminateProcess(process, 1)
            raise
        finally:
            _call("CloseHandle", process)

    def is_empty(self) -> bool:
        counts = _Accounting()
        _call("QueryInformationJobObject", self._handle, _ACCOUNTING, byref(counts), sizeof(counts), None)
        return not counts.active

    def end(self) -> None:
        """End the processes, and block until they have gone, since their files cannot be deleted before."""
        _call("TerminateJobObject", self._handle, 1)
        deadline = time.monotonic() + _END_TIMEOUT
        while not self.is_empty() and time.monotonic() < deadline:
            time.sleep(0.002)


_kernel: ctypes.CDLL
_ntdll: ctypes.CDLL
if sys.platform == "win32":
    _kernel, _ntdll = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("ntdll")


def _call(name: str, *arguments: object) -> int:
    """Call kernel32. A handle has 32 significant bits, so it fits the default type of the result."""
    result: int = _kernel[name](*arguments)
    if sys.platform == "win32" and not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
