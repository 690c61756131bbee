#!/bin/bash
# SPDX-License-Identifier: MIT
#
# lint.sh CFLAGS... - every static check, on all code. Run it as `make lint`.
set -euo pipefail

ksrc=${KSRC:-$CACHE/kselftest}
kdir=${KDIR:-$CACHE/linux-trixie/build}
scripts/need.sh build test adapters uv lint bench python
[ -n "${KSRC:-}" ] || scripts/fetch.sh kselftest "$ksrc"
[ -n "${KDIR:-}" ] || scripts/fetch.sh kernel "$CACHE/linux-trixie" trixie

files() {
	git ls-files --cached --others --exclude-standard "$@"
}

echo "clang-format"
files '*.[ch]' | xargs clang-format --dry-run --Werror

echo "includes point down the layers, and the loop has no state of theirs"
scripts/check_layers.sh

echo "shellcheck"
files '*.sh' .ci/run | xargs shellcheck -x -P SCRIPTDIR

echo "mypy"
mypy --strict --cache-dir "$BUILD/mypy" --no-error-summary selftests/bench/driver

echo "checkpatch"
files 'kmod/*.[ch]' | xargs "$ksrc/scripts/checkpatch.pl" --no-tree --quiet --strict --terse --no-summary \
	--show-types --ignore LINUX_VERSION_CODE,CONSTANT_COMPARISON,SPDX_LICENSE_TAG --file

echo "sparse, and the module with warnings as errors"
make -s kmod BUILD="$BUILD/lint" KDIR="$kdir" W=1 C=2 CF=-Wsparse-error KCFLAGS=-Werror

echo "user space with warnings as errors"
# In a fresh tree, the tests can use this build. Objects from an earlier one would hide their warnings.
strict=$BUILD
[ ! -e "$BUILD/obj" ] || strict=$BUILD/lint
make -s -j"$(nproc)" BUILD="$strict" WERROR=1 selftests benchmarks

objects() {
	files "$@" | sed "s|\(.*\)\.c|$strict/obj/\1.o|"
}

echo "no circle of calls among the directories, or among the files of those that are layers inside"
objects 'userlib/*.c' 'liburing-glue/*.c' ':!userlib/examples' ':!userlib/cli' ':!userlib/uv' |
	xargs scripts/check_cycles.sh --directories
for directory in util loop fs log monitor udp dns process pool tls; do
	objects "userlib/$directory/*.c" | xargs scripts/check_cycles.sh
done

echo "the libraries and the command under clang"
make -s -j"$(nproc)" BUILD="$BUILD/lint-clang" CC=clang CFLAGS=-O0 WERROR=1

echo "clang-tidy"
files '*.c' ':!kmod' ':!selftests/vm' ':!selftests/kmod/caller32.c' | xargs -P"$(nproc)" -I{} \
	clang-tidy --quiet {} -- "$@" -iquote selftests/lib -isystem "$ksrc/tools/testing/selftests" 2>&1 |
	sed '/warnings\? generated/d'
