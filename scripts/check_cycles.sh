#!/bin/bash
# SPDX-License-Identifier: MIT
#
# check_cycles.sh [--directories] OBJECT... - fail if the object files refer to one another in a
# circle. With --directories, the files of each directory count as one.
set -euo pipefail

suffix=':$'
[ "${1:-}" != --directories ] || { suffix='/[^/]*$' && shift; }
[ $# != 0 ] || { echo "Usage: $0 [--directories] OBJECT..." >&2 && exit 2; }

# Print "USER DEFINER" for each symbol that one of the objects takes from another.
dependencies=$(nm --print-file-name --portability --extern-only "$@" | awk -v suffix="$suffix" '
	{ sub(suffix, "", $1) }
	$3 == "U" { uses[$1, $2]; next }
	{ definer[$2] = $1 }
	END {
		for (use in uses) {
			split(use, part, SUBSEP)
			if (part[2] in definer)
				print part[1], definer[part[2]]
		}
	}')

# tsort names the files of each circle that it finds.
if ! tsort <<<"$dependencies" >/dev/null; then
	echo "These call one another in a circle. Have the lower one use a callback." >&2
	exit 1
fi
