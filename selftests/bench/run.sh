#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh [--engines] [--quick] [CASE]... - build the benchmark, and run it. Run it through make.
# UNDER names a profiler, to run one cell of the matrix under. NODES lists the Node.js programs to measure.
# AGAINST names the library directory of another build, which then runs in the matrix too.
set -euo pipefail

scripts/need.sh build python
if [[ " $* " != *" --engines "* ]]; then
	# The benchmark skips by name what it cannot get.
	scripts/need.sh bench || true
	scripts/fetch.sh peers "$CACHE/peers" || true
	scripts/fetch.sh h2o "$CACHE/h2o" || true
	# A quick run uses these two if they are there, and does not wait for them.
	if [[ " $* " != *" --quick "* ]]; then
		scripts/need.sh callgrind || true
		scripts/fetch.sh nginx "$CACHE/nginx" || true
	fi
	if [ -z "${NODES:-}" ] && scripts/fetch.sh node "$CACHE/node"; then
		export NODES=$CACHE/node/bin/debian-node
	fi
fi
make -s -j"$(nproc)" benchmarks
if [ -n "${AGAINST:-}" ]; then
	# This tree's program with the other's library, so that nothing else differs.
	other=$BUILD/bench/other
	install -D -m644 "$AGAINST/libfinloop.a" "$other/lib/libfinloop.a"
	make -s BUILD="$other" --old-file="$other/lib/libfinloop.a" "$other/bench/files_finloop"
	mv "$other/bench/files_finloop" "$BUILD/bench/files_other_build"
fi
for peers in "$CACHE"/{peers,h2o}/usr; do
	peers=$(realpath -m "$peers")
	PATH=$PATH:$peers/bin
	LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$peers/lib/$(uname -m)-linux-gnu
done
export LD_LIBRARY_PATH
PATH=$PATH:$(realpath -m "$CACHE/nginx/peer")
PYTHONPATH=selftests/bench exec python3 -Bm driver "$BUILD/bench" \
	${UNDER:+--under "$UNDER"} "$@"
