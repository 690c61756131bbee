# SPDX-License-Identifier: GPL-2.0
#
# Total the verdicts that report.awk wrote. A test counts once, however many variants it has and however
# many passes ran it. It has failed if any run did, and has passed if each variant passed somewhere.
# A job that has started and not ended counts as a failed test.
# The whole run fails if a test failed, and also if none passed.

BEGIN { FS = "\t" }

$1 == "left out" { left_out = 1; next }
$1 == "started" { running[$2]++; next }
$1 == "ended" { running[$2]--; next }

{
	tests[$2]
	test_of[$2, $3] = $2
	runs += $1 != "skipped"
}

$1 == "failed" { has_failed[$2] }
$1 == "passed" { has_passed[$2, $3] }

END {
	for (job in running) {
		if (running[job]) {
			print "FAIL " job " did not run to its end"
			failed++
		}
	}
	for (variant in test_of)
		if (!(variant in has_passed))
			is_incomplete[test_of[variant]]
	for (test in tests) {
		if (test in has_failed) {
			print "FAIL " test
			failed++
		} else if (test in is_incomplete) {
			skipped++
		} else {
			passed++
		}
	}
	if (left_out)
		print "The tests that need the module were left out where /dev/finwatch cannot be used."
	if (!passed && !failed)
		print "FAIL: no test ran" (skipped ? ": everything was skipped" : "") ", for the reason above"
	printf "%d passed, %d failed, %d skipped (%d distinct tests, in %d runs)\n",
	       passed, failed, skipped, passed + failed + skipped, runs
	exit failed || !passed
}
