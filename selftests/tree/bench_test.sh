#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# That the benchmark runs. What it measures is not judged.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

test_every_case_runs_and_the_results_are_written() {
	command -v python3 >/dev/null || skip "needs python3"
	FINLOOP_ENGINE=uring "$BUILD/examples/engine" || skip "needs the ring"
	[ "$(ulimit -Hn)" -gt 10000 ] || skip "needs 10,000 descriptors"
	NODES='' selftests/bench/run.sh --quick
	cd "$BUILD/bench/quick"
	python3 - <<-END
		import json, re, xml.dom.minidom
		results = json.load(open("results.json"))
		node = [key for key in results["cases"] if key.startswith("node-")]
		assert len(results["cases"]) - len(node) == 36 and len(results["pool"]) == 15
		assert results["cases"]["echo-64"]["contenders"]["finloop"]["p99_us"]["median"] > 0
		text = open("results.md").read()
		assert len(node) == 16 - 3 * ("Not measured on an overlay" in text) - 2 * ("it needs wrk" in text)
		quota = "Not measured with quota:" not in text
		for system, cells in ("ext4", 20 + quota), ("xfs", 7), ("tmpfs", 4), ("overlay", 7):
		    measured = sum(f"-{system}-" in key for key in results["matrix"])
		    assert measured == cells or f"Not measured on {system}:" in text or "needs libuv." in text
		if worked := results["matrix"].get("matrix-ext4-cached-other-write-8-work-after-500us"):
		    assert all(each["rate"]["high"] <= 2000 for each in worked["contenders"].values())
		    assert len(worked["targets"]) == 4
		    assert re.search(r"With work between calls .* \| (met|\*\*missed\*\*) +\| \d+ of 20 ", text)
		for chart in "overview", "pool":
		    xml.dom.minidom.parse(chart + ".svg")
	END
}

test_a_cell_that_the_matrix_lacks_is_named() {
	command -v python3 >/dev/null || skip "needs python3"
	! PYTHONPATH=selftests/bench python3 -Bm driver "$tmp" matrix-tmpfs-cold 2>"$tmp/errors" || false
	grep 'matrix-tmpfs-cold names no cell' "$tmp/errors"
}

test_an_unknown_case_is_named() {
	command -v python3 >/dev/null || skip "needs python3"
	! PYTHONPATH=selftests/bench python3 -Bm driver "$tmp" Echo,ecko 2>"$tmp/errors" || false
	grep 'ecko is not a case' "$tmp/errors"
}

run_tests
