#!/bin/bash
# SPDX-License-Identifier: MIT
#
# coverage.sh BUILD - report on the libraries' lines after a run, and fail below 90%. Those that no
# test ran go to BUILD/missed.txt.
set -euo pipefail

find "$1/obj" -name '*.gcno' ! -name 'llhttp*' ! -path '*/cli/*' -print0 |
	xargs -0 gcov --stdout 2>/dev/null | awk -F: -v missed="$1/missed.txt" '
	$3 == "Source" { file = $4; sub(/.*\/userlib\//, "userlib/", file); sub(/.*\/liburing-glue/, "liburing-glue", file) }
	file ~ /^\// || $1 ~ /-$/ || $2 + 0 == 0 { next }
	{
		# A line of a header counts once, and as run if any object ran it.
		line = file ":" ($2 + 0)
		ran[line] += $1 !~ /[#=]/
		text[line] = substr($0, length($1 $2) + 3)
	}
	END {
		for (line in ran) {
			directory = line
			sub(/\/[^\/]*$/, "", directory)
			lines[directory]++
			hit[directory] += ran[line] > 0
			all++
			all_hit += ran[line] > 0
			if (!ran[line])
				print line ":" text[line] | "sort -t: -k1,1 -k2,2n >" missed
		}
		for (directory in lines)
			printf "%-16s %5.1f%% of %4d lines\n", directory, 100 * hit[directory] / lines[directory],
			       lines[directory] | "sort"
		close("sort")
		printf "%-16s %5.1f%% of %4d lines; the rest are in %s\n", "all", 100 * all_hit / all, all, missed
		exit all_hit < 0.9 * all
	}'
