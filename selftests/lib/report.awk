# SPDX-License-Identifier: GPL-2.0
#
# Judge the output of run_kselftest.sh, which itself exits 0 whatever happens. Prints a line for each
# program, the end of each failure's log, and the reason for each skip. A test that matches `must_run`
# fails if it is skipped or left out.
#
# Each run of a test adds a line to the file named by `verdicts`, with tabs between these fields:
# "passed", "failed" or "skipped"; the program and the test; and the variant, if there is one.
# A program that has left out the module's tests adds the line "left out".

# Several of these programs append at once, so each line is one write.
function record(line) {
	print line >> verdicts
	fflush(verdicts)
}

function print_failure(what,    i) {
	for (i = logged > 40 ? logged - 39 : 1; i <= logged; i++)
		print "    " log_line[i]
	print "  FAIL " what
	logged = 0
	failed++
}

# Something other than a test has failed.
function fail(what) {
	print_failure(what)
	record("failed\t" what)
}

# The harness names a test "FIXTURE.VARIANT.TEST", "FIXTURE.TEST" or "TEST".
function record_test(verdict, program, name,    part) {
	if (split(name, part, ".") == 3)
		name = part[1] "." part[3] "\t" part[2]
	record(verdict "\t" program ": " name)
}

# A program's own line comes last, so its tests are recorded only then.
function end_program(program,    i) {
	for (i = 1; i <= ran; i++)
		record_test(verdict_of[i], program, name_of[i])
	start_program()
}

function start_program() {
	planned = -1
	ran = 0
	without_module = 0
	failed_before = failed
	logged = 0
}

BEGIN { start_program() }
{ sub(/\r$/, "") }

/^1\.\.[0-9]+$/ { programs_planned += substr($0, 4); next }
/^# 1\.\.[0-9]+$/ { planned = substr($0, 6) + 0; next }

/^# # The module's tests are left out: / {
	without_module = 1
	record("left out")
	if (must_run != "" && $0 ~ must_run)
		fail(substr($0, 5))
	next
}

/^# (not )?ok [0-9]+ / {
	text = $0
	sub(/^# (not )?ok [0-9]+ /, "", text)
	name_of[++ran] = text
	sub(/ *#.*/, "", name_of[ran])
	if ($2 == "not" || (must_run != "" && text ~ /# SKIP/ && text ~ must_run)) {
		verdict_of[ran] = "failed"
		print_failure(text)
	} else if (text ~ /# SKIP/) {
		verdict_of[ran] = "skipped"
		sub(/.*# SKIP */, "", text)
		skips[text]++
	} else {
		verdict_of[ran] = "passed"
	}
	logged = 0
	next
}

/^(not )?ok [0-9]+ selftests: / {
	text = $0
	sub(/^(not )?ok [0-9]+ selftests: /, "", text)
	programs++
	if (without_module && !ran && $1 == "ok" && text ~ /# SKIP/) {
		start_program()
		next
	}
	if (failed == failed_before && ($1 == "not" || !ran || ran != planned))
		fail(text ": ended after " ran " of its tests")
	printf "  %-4s %s (%d)\n", failed == failed_before ? "ok" : "FAIL", text, ran
	for (reason in skips)
		printf "       %d skipped: %s\n", skips[reason], reason
	split("", skips)
	if (failed != failed_before && log_path != "")
		print "       The log is " log_path
	sub(/ *#.*/, "", text)
	end_program(text)
	next
}

# What the VM's runner has found wrong with the machine itself.
/^Bail out! / { fail(substr($0, 11)); next }

{ log_line[++logged] = $0 }

END {
	if (!programs || programs != programs_planned)
		fail("only " programs + 0 " of " programs_planned + 0 " test programs reported")
}
