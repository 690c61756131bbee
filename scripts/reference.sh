#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Make the API reference from the comments in the public headers.
#
#   reference.sh man DIR [HEADER]...        a page for each call and type
#   reference.sh markdown DIR [HEADER]...   a page for each header, and an index
#   reference.sh names                      list the calls and types
set -eu

scripts=$(dirname "$0")
format=$1 dir=${2:-}
shift $(($# < 2 ? $# : 2))
[ $# != 0 ] || set -- "$scripts"/../userlib/include/finloop/*.h \
	"$scripts"/../userlib/include/finloop/adapters/*.h
[ -z "$dir" ] || mkdir -p "$dir"
LC_ALL=C awk -v format="$format" -v dir="$dir" -f "$scripts/reference/read.awk" \
	-f "$scripts/reference/man.awk" -f "$scripts/reference/markdown.awk" "$@"
