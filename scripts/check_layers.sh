#!/bin/bash
# SPDX-License-Identifier: MIT
#
# check_layers.sh - check that every include in the product points down its layers, and that no layer
# keeps its state in the loop.
# Run it from the root of a tree. It prints each fault, and fails if there is one.
set -euo pipefail

# The layers, from the bottom up. Directories on one line are peers, which may not include each other.
layers=(
	"util"
	"io watch"
	"epoll liburing-glue"
	"loop"
	"log monitor fs net udp dns process"
	"tls pool"
	"http"
	"http/h1 http/h2"
	"http/client http/server"
	"http/handlers"
	"cli uv"
	"cli/serve cli/doctor cli/run"
)

# The members of struct fin_loop that it offers to every layer above it.
services='io|fds|buffers|blocks|pending|flush|counters|shutting_down'

declare -A layer_of
for i in "${!layers[@]}"; do
	for directory in ${layers[i]}; do
		layer_of[$directory]=$i
	done
done
status=0

fault() {
	echo "$1: $2" >&2
	status=1
}

# Set $directory to the name that the table has for the directory of a file.
find_directory() {
	directory=${1%/*}
	directory=${directory#userlib/}
	[[ $directory != include/* ]] || directory=include
}

# resolve FILE NAME - set $header to the file of the tree that FILE includes as NAME, or fail.
resolve() {
	for header in {"${1%/*}",userlib,liburing-glue}/"$2"; do
		[ -f "$header" ] || continue
		[[ $header != *./* ]] || header=$(realpath --relative-to=. "$header")
		return 0
	done
	return 1
}

# check_include FILE LINE NAME
check_include() {
	local place=$1:$2 from to

	find_directory "$1"
	from=$directory
	if [[ $3 == liburing.h || $3 == liburing/* ]]; then
		[ "$from" = liburing-glue ] || fault "$place" "only liburing-glue/ may include liburing"
		return
	fi
	resolve "$1" "$3" || return 0
	find_directory "$header"
	to=$directory
	if [[ $to == "$from" || $to == include ]]; then
		return
	elif [[ $from == cli/run && $header == userlib/uv/counters.h ]]; then
		# The command and the preloaded library share the layout of this file, and no code.
		return
	elif [[ $from == include || $from == examples ]]; then
		fault "$place" "$from/ may include only public headers, and not $3"
	elif [[ ! -v layer_of[$from] || ! -v layer_of[$to] ]]; then
		fault "$place" "$from/ includes $3, and one of the two is on no layer"
	elif ((${layer_of[$to]} > ${layer_of[$from]})); then
		fault "$place" "$from/ includes $3, which is on a higher layer"
	elif ((${layer_of[$to]} == ${layer_of[$from]})); then
		fault "$place" "$from/ includes $3, which belongs to a peer on the same layer"
	elif [[ $to == liburing-glue && $header != */ring_engine.h ]]; then
		fault "$place" "only liburing-glue/ may include liburing, which $3 brings in"
	elif [[ $from =~ ^(cli|uv) && $to != cli && ($to != util || -e ${header%.h}.c) ]]; then
		fault "$place" "$from/ may use only the public API and header-only util/, and not $3"
	fi
}

# Any other member that a higher layer names is either private to the loop, or belongs in loop_local().
# The preload names members of a loop of libuv, and none of ours.
check_loop_members() {
	local file line text

	while IFS=: read -r file line text; do
		[[ $file =~ ^userlib/(loop|examples|uv)/ || ${text##*>} =~ ^($services)$ ]] ||
			fault "$file:$line" "the loop's '${text##*>}' is not for other layers; see loop_local()"
	done < <(grep -HnoE '(\bloop|(\b|_)loop\w*\([^()]*\))->\w+' "$@" /dev/null)
}

mapfile -t files < <(find userlib liburing-glue -name '*.[ch]' -o -name '*.def' | sort)
[ ${#files[@]} != 0 ] || fault "$PWD" "there are no sources to check"
for file in "${files[@]}"; do
	find_directory "$file"
	[[ -v layer_of[$directory] || $directory == include || $directory == examples ]] ||
		fault "$file" "$directory/ is on no layer; add it to the table in $0"
done
while IFS=: read -r file line text; do
	text=${text#*[\"<]}
	check_include "$file" "$line" "${text%%[\">]*}"
done < <(grep -HnE '^\s*#\s*include\s*["<]' "${files[@]}" /dev/null)
check_loop_members "${files[@]}"
exit $status
