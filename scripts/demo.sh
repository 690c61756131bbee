#!/bin/sh
# SPDX-License-Identifier: MIT
#
# demo.sh EXAMPLES DIR - count the lines of a tree's files, then replay the incident.
set -eu

examples=$1
dir=$2
if [ ! -d "$dir" ]; then
	echo "demo: $dir is not a directory: name one with DIR=" >&2
	exit 1
fi

engine=$("$examples/engine")
echo "== Counting $dir, 64 files at a time, on $engine"
# A long list of files takes several runs of count, each with a total of its own.
find -H "$dir" -type f -exec "$examples/count" {} + | awk '
	NF != 3 || $3 != "total" { files++; lines += $1; bytes += $2 }
	END { printf "%.0f files, %.0f lines, %.0f bytes\n", files, lines, bytes }'
echo
echo "== The incident"
"$examples/incident"
