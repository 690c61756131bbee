# SPDX-License-Identifier: GPL-2.0
#
# Judge the output of run_kselftest.sh, which itself exits 0 whatever happens. Prints a line for each
# program, the log of each failure and the reason for each skip. Appends "PASSED FAILED SKIPPED
# LEFT_OUT" to the file named by `counts`, the last being the programs that left out the module's
# tests. A test that matches `must_run` fails if it is skipped or left out.

function fail(what) {
	printf "%s  FAIL %s\n", log_, what
	log_ = ""
	failed++
}

function start_program() {
	planned = -1
	ran = 0
	without_module = 0
	failed_before = failed
	log_ = ""
}

BEGIN { start_program() }
{ sub(/\r$/, "") }

/^1\.\.[0-9]+$/ { programs_planned += substr($0, 4); next }
/^# 1\.\.[0-9]+$/ { planned = substr($0, 6) + 0; next }

/^# # The module's tests are left out: / {
	without_module = 1
	left_out++
	if (must_run != "" && $0 ~ must_run)
		fail(substr($0, 5))
	next
}

/^# (not )?ok [0-9]+ / {
	name = $0
	sub(/^# (not )?ok [0-9]+ /, "", name)
	ran++
	if ($2 == "not" || (must_run != "" && name ~ /# SKIP/ && name ~ must_run)) {
		fail(name)
	} else if (name ~ /# SKIP/) {
		sub(/.*# SKIP */, "", name)
		skips[name]++
		skipped++
	} else {
		passed++
	}
	log_ = ""
	next
}

/^(not )?ok [0-9]+ selftests: / {
	name = $0
	sub(/^(not )?ok [0-9]+ selftests: /, "", name)
	programs++
	if (without_module && !ran && $1 == "ok" && name ~ /# SKIP/) {
		start_program()
		next
	}
	if (failed == failed_before && ($1 == "not" || !ran || ran != planned))
		fail(name ": ended after " ran " of its tests")
	printf "  %-4s %s (%d)\n", failed == failed_before ? "ok" : "FAIL", name, ran
	for (reason in skips)
		printf "       %d skipped: %s\n", skips[reason], reason
	split("", skips)
	fflush()
	start_program()
	next
}

# What the VM's runner has found wrong with the machine itself.
/^Bail out! / { fail(substr($0, 11)); next }

{ log_ = log_ "    " $0 "\n" }

END {
	if (!programs || programs != programs_planned)
		fail("only " programs + 0 " of " programs_planned + 0 " test programs reported")
	print passed + 0, failed + 0, skipped + 0, left_out + 0 >> counts
	exit failed > 0
}
