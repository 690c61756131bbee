#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# runner_test.sh IMAGE MODULE - plant each kind of bad run in a VM, and see it judged bad.
# shellcheck disable=SC2317 # run_tests finds the functions
here=$(dirname "$(realpath "$0")")
image=$1 module=$2
# shellcheck source=../lib/tap.sh
. "$here/../lib/tap.sh"

# judge RESULT COMMAND - boot, print one test's result, run the command. Leaves $tmp/report.
judge() {
	mkdir -p "$tmp/work"
	printf '1..1\n# 1..1\n# %s\nok 1 selftests: planted: planted\n' "$1" >"$tmp/work/tap"
	"$here/boot.sh" "$image" "$module" "$tmp/work" "cat tap; $2" |
		awk -v verdicts="$tmp/verdicts" -v must_run=finwatch -f "$here/../lib/report.awk" \
			>"$tmp/report" || true
	cat "$tmp/report"
}

failed_with() {
	grep "FAIL $1" "$tmp/report"
	grep ^failed "$tmp/verdicts"
}

test_a_failed_test_fails() {
	judge "not ok 1 planted" true
	failed_with planted
}

test_a_skipped_module_test_fails() {
	judge "ok 1 planted # SKIP no /dev/finwatch" true
	failed_with planted
}

test_a_kernel_warning_fails() {
	cp -r "$here/planted" "$tmp/work"
	MAKEFLAGS='' make -s -C "$KDIR" M="$tmp/work" CONFIG_DEBUG_INFO_BTF_MODULES= modules
	judge "ok 1 planted" "insmod warn.ko"
	failed_with "the kernel warned"
}

test_a_deprecation_fails() {
	judge "ok 1 planted" "echo '<4>planted: enqueued on deprecated workqueue' >/dev/kmsg"
	failed_with "the kernel says that something is deprecated"
}

test_a_panic_fails() {
	judge "ok 1 planted" "echo c >/proc/sysrq-trigger"
	failed_with "the kernel panicked"
}

test_a_missing_closing_line_fails() {
	judge "ok 1 planted" "reboot -f"
	failed_with "the guest's closing line is missing"
}

run_tests
