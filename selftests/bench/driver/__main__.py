# SPDX-License-Identifier: GPL-2.0
"""finloop beside its peers. Run it as `make bench` or `make bench-engines`."""

import argparse
import json
import platform
import re
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from . import chart, goals, network, report, web_site
from .cases import CASES, EPOLL, RING, Case
from .compare import Result, compare
from .experiment import Run, run_experiment
from .lab import CORES, Failure, Figures, Lab, Unavailable
from .matrix import CELLS, Cell, Matrix, choose_cells, profile, run_matrix
from .node import LOADS, Load, Node, choose_loads, find_nodes, run_nodes

KEYS = [case.key for case in CASES] + ["node", "matrix", "pool"]
HEADLINE = "read-1 whole-1 stat-1 echo-64 proxy-full static-one reap node-readfile-1 node-stat-1"
# Each kind of load and of cell, but not at every depth, at every size or under each congestion control.
QUICK = [case.key for case in CASES if not case.load] + (
    "proxy-full proxy-half proxy-workers proxy-instructions proxy-1m-down-bbr proxy-1m-up-reno"
    " static-many-overlay static-8m-reno tls h2-both-alike node-1 node-64 matrix-plain-64"
    " matrix-ext4-write-8 pool"
).split()
ENGINE_KEYS = ["read", "whole", "stat", "echo"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("programs", type=Path, help="where they were built, and results go")
    parser.add_argument("cases", nargs="*", help=f"or some of their words: {', '.join(KEYS)}")
    parser.add_argument("--engines", action="store_true", help="only the ring beside epoll")
    parser.add_argument("--quick", action="store_true", help="only to see that it runs")
    parser.add_argument("--under", help="a profiler, to run one cell of the matrix under")
    return parser.parse_intermixed_args()


def choose_keys(word: str) -> list[str]:
    """The word is a case's key, or its first part and then any of the others that keys must have."""
    if word in KEYS:
        return [word]
    first, *others = word.split("-")
    keys = [key for key in KEYS if key.split("-")[0] == first and set(others) <= set(key.split("-"))]
    if not keys:
        raise Failure(f"{word} is not a case: choose from headline, {', '.join(KEYS)}")
    return keys


def choose(words: list[str], quick: bool) -> tuple[list[str], list[Load], list[Cell]]:
    """The cases, the loads for Node, and the cells of the matrix."""
    words = " ".join(words).lower().replace(",", " ").replace("headline", HEADLINE).split()
    if not words:
        words = QUICK if quick else KEYS
    keys: set[str] = set()
    loads: set[Load] = set()
    cells: set[Cell] = set()
    for word in words:
        first = word.split("-")[0]
        if first == "node":
            loads.update(choose_loads(word))
        elif first == "matrix":
            cells.update(choose_cells(word))
        else:
            keys.update(choose_keys(word))
    return sorted(keys, key=KEYS.index), sorted(loads, key=LOADS.index), sorted(cells, key=CELLS.index)


def find_peers(lab: Lab) -> dict[str, str]:
    """The version of each that is there."""
    found = {"": ""}
    for name, command in (
        ("finloop", "finloop --version"),
        ("libuv", "files_libuv --version"),
        ("nginx", "nginx -v"),
        ("current nginx", "current-nginx -v"),
        ("haproxy", "haproxy -v"),
        ("h2o", "h2o --version"),
        ("wrk", "wrk --version"),
        ("h2load", "h2load --version"),
    ):
        if lab.find(command.split()[0]):
            version = re.search(r"\d+\.\d+\.\d+", "".join(lab.start(command).communicate()))
            found |= {name: version[0]} if version else {}
    for minor in (45, 50):
        if [int(part) for part in found.get("libuv", "0").split(".")] >= [1, minor]:
            found[f"libuv 1.{minor}"] = ""
    return found


def check_ring(lab: Lab) -> None:
    try:
        lab.output(str(lab.programs.parent / "examples" / "engine"))
    except Failure as failure:
        raise Failure(f"{failure}\nIt needs io_uring; finloop doctor says more.") from failure


def describe_machine(peers: dict[str, str]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version}" for name, version in peers.items() if version)
    kernel = platform.release().split("-")[0]
    cpu = model[1] if model else platform.machine()
    return f"{len(CORES)} cores of {cpu}, Linux {kernel}; {versions}"


class Document:
    """Shown as it is written."""

    def __init__(self) -> None:
        self.text = ""

    def add(self, heading: str, body: str, step: str = "") -> None:
        print(f"{step}{heading}\n\n{body}", flush=True)
        self.text += f"## {heading}\n\n{body}\n"


def run_case(
    lab: Lab, case: Case, peers: dict[str, str], missing: set[str], args: argparse.Namespace
) -> Result | None:
    """Adds to missing what a contender needs and the machine lacks."""
    wanted = [each for each in case.contenders if not args.engines or each.name in (RING, EPOLL)]
    for each in wanted:
        missing |= {*case.needs, each.needs} - set(peers)
    present = [each for each in wanted if {*case.needs, each.needs} <= set(peers)]
    if not present:
        return None

    def run_rounds() -> dict[str, list[Figures]]:
        return compare(lab, case, present, 1 if args.quick else case.rounds).rounds

    load = case.load or web_site.Load()
    with web_site.overlay(lab, load, args.quick) if load.overlay else nullcontext():
        rounds = network.run_under(load.congestion, run_rounds) if load.congestion else run_rounds()
    return Result(case, rounds)


def add_node_cases(
    lab: Lab, nodes: list[Node], loads: list[Load], quick: bool, document: Document
) -> Iterator[Result]:
    for result in run_nodes(lab, nodes, loads, quick):
        if isinstance(result, str):
            document.add("Node.js", f"{result}\n")
        else:
            document.add(result.case.title, report.case_table(result))
            yield result


def write_results(
    directory: Path,
    machine: str,
    results: list[Result],
    unmeasured: dict[str, str],
    matrix: Matrix,
    runs: list[Run],
) -> None:
    cases = {result.case.key: report.case_json(result) for result in results}
    cases |= {key: {"not_measured": reason} for key, reason in unmeasured.items()}
    cells = {cell.key: report.case_json(result) for cell, result in matrix.results.items()}
    pool = [asdict(run) for run in runs]
    everything = {"machine": machine, "cases": cases, "matrix": cells, "pool": pool}
    (directory / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    (directory / "overview.svg").write_text(chart.overview(results))
    if runs:
        bursts = [run for run in runs if run.load == "bursts"]
        (directory / "pool.svg").write_text(chart.line_chart(bursts))


def run_all(
    lab: Lab, keys: list[str], loads: list[Load], cells: list[Cell], args: argparse.Namespace
) -> None:
    peers = find_peers(lab)
    nodes = find_nodes(lab) if loads else []
    machine = describe_machine(
        peers | {f"Node {node.version}": f"on libuv {node.libuv}" for node in nodes}
    )
    document = Document()
    document.add("Machine", f"{machine}.\n")
    document.add("Reading the tables", report.LEGEND)
    results: list[Result] = []
    runs: list[Run] = []
    failures: list[str] = []
    missing: set[str] = set()
    unmeasured: dict[str, str] = {}
    cases = [case for case in CASES if case.key in keys]
    web_site.prepare(lab, [case.load for case in cases if case.load], args.quick)
    for case in cases:
        try:
            result = run_case(lab, case, peers, missing, args)
        except Unavailable as reason:
            unmeasured[case.key] = str(reason)
            document.add(case.title, f"Not measured: {reason}.\n")
            continue
        except Failure as failure:
            lab.counting = False
            failures.append(f"{case.key}: {failure}")
            document.add(case.title, f"Failed: {failure}\n")
            continue
        if result:
            results.append(result)
            step = f"[{keys.index(case.key) + 1}/{len(keys)}] "
            document.add(case.title, report.case_table(result), step)
    if loads:
        try:
            results.extend(add_node_cases(lab, nodes, loads, args.quick, document))
        except Failure as failure:
            failures.append(f"node: {failure}")
            document.add("Node.js", f"Failed: {failure}\n")
    matrix = Matrix()
    if cells:
        try:
            matrix = run_matrix(lab, cells, peers, args.quick)
        except Failure as failure:
            failures.append(f"matrix: {failure}")
            matrix.notes.append(f"Failed: {failure}")
        document.add("Files by engine and file system", matrix.text())
    if summary := goals.summary([*results, *matrix.results.values()]):
        document.add("Targets for file calls", summary)
    if "pool" in keys:
        print(f"[{len(keys)}/{len(keys)}] The pool experiment\n", flush=True)
        runs = run_experiment(lab, 0.5 if args.quick else 75)
        for load, heading in (("bursts", "Bursts"), ("near", "Requests near the timeout")):
            document.add(heading, report.pool_table([run for run in runs if run.load == load]))
    if missing:
        document.add("Left out", f"What needs {' or '.join(sorted(missing))} was not measured.\n")
    partial = args.cases or args.engines
    directory = args.programs / ("quick" if args.quick else "some" if partial else "results")
    directory.mkdir(exist_ok=True)
    for old in directory.iterdir():
        old.unlink()
    lead = "# Results\n\n![finloop over the best peer, in each case](overview.svg)"
    (directory / "results.md").write_text(f"{lead}\n\n{document.text.rstrip()}\n")
    write_results(directory, machine, results, unmeasured, matrix, runs)
    print(f"The tables, the JSON and the charts are in {directory}/")
    if failures:
        raise Failure("\n".join(failures))


def main() -> None:
    args = parse_arguments()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        keys, loads, cells = choose(args.cases or (ENGINE_KEYS if args.engines else []), args.quick)
        # Not in /tmp, which may be a tmpfs.
        with tempfile.TemporaryDirectory(dir=args.programs) as directory:
            lab = Lab(args.programs.resolve(), Path(directory).resolve(), 8 if args.quick else 100)
            if args.under:
                profile(lab, cells, args.under)
            else:
                check_ring(lab)
                lab.fill()
                run_all(lab, keys, loads, cells, args)
    except Failure as failure:
        sys.exit(f"bench: {failure}")
    except OSError as error:
        sys.exit(f"bench: {error.filename or args.programs}: {error.strerror}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
