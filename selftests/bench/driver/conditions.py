# SPDX-License-Identifier: GPL-2.0
"""Machines that are short of CPU: with only one, with all of them busy, or under a quota."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from .lab import CORES, SERVER_CORE, Failure, Lab, Unavailable

# Half a CPU, which even libuv's sleeping threads use up. The period is short so that rounds can be.
QUOTA_US, PERIOD_US = 12_500, 25_000
# The alarm ends it even if the driver is killed.
SPIN = "import signal; signal.alarm(60); print(flush=True)\nwhile True: pass"


def on_one_cpu(lab: Lab) -> AbstractContextManager[Lab]:
    return nullcontext(replace(lab, confine=lambda: os.sched_setaffinity(0, {SERVER_CORE})))


@contextmanager
def with_busy_cpus(lab: Lab) -> Iterator[Lab]:
    with ExitStack() as stack:
        spinners = []
        for core in CORES:
            spinner = subprocess.Popen([sys.executable, "-Sc", SPIN], stdout=subprocess.PIPE)
            spinners.append(stack.enter_context(spinner))
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, {core})
            assert spinner.stdout
            spinner.stdout.readline()
        yield lab
        if any(spinner.poll() is not None for spinner in spinners):
            raise Failure("a busy process ended before the rounds did")


def own_cgroup() -> tuple[Path, dict[str, str]]:
    """This process's directory under the CPU controller, and the settings that make a quota."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {controller: path for _, names, path in lines for controller in names.split(",")}
    is_v1 = "cpu" in paths
    own = Path(paths.get("cpu" if is_v1 else "", "/"))
    v1 = {"cpu.cfs_period_us": str(PERIOD_US), "cpu.cfs_quota_us": str(QUOTA_US)}
    v2 = {"cpu.max": f"{QUOTA_US} {PERIOD_US}"}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        has_cpu = kind == "cgroup" and "cpu" in options.split(",") if is_v1 else kind == "cgroup2"
        if has_cpu and own.is_relative_to(root):
            return point / own.relative_to(root), v1 if is_v1 else v2
    raise Unavailable("no cgroup file system has the CPU controller")


@contextmanager
def under_quota(lab: Lab) -> Iterator[Lab]:
    """Only the measured programs join the new cgroup, and its parent is left as it is."""
    with ExitStack() as stack:
        try:
            parent, settings = own_cgroup()
            group = parent / f"finloop-bench-{os.getpid()}"
            group.mkdir()
            stack.callback(group.rmdir)
            for name, value in settings.items():
                if not (group / name).exists():
                    raise Unavailable(f"the children of {parent} have no {name}")
                (group / name).write_text(value)
        except OSError as error:
            raise Unavailable(error) from error
        yield replace(lab, confine=lambda: (group / "cgroup.procs").write_text("0"))


CONDITIONS: dict[str, Callable[[Lab], AbstractContextManager[Lab]]] = {
    "plain": nullcontext,
    "onecpu": on_one_cpu,
    "work": nullcontext,  # The programs do it themselves.
    "busy": with_busy_cpus,
    "quota": under_quota,
}
