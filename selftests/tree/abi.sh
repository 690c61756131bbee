#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# abi.sh write|check [BASELINE] - the libraries' ABI, and the constants of theirs and the module's.
# Adding is allowed. A struct that grows at its end needs a new baseline: `make baselines`.
set -euo pipefail

baseline=${2:-selftests/tree/abi}
out=$BUILD/abi

# abidiff sees no macros.
constants() {
	cat userlib/include/finloop/*.h kmod/uapi/finwatch.h |
		${CC:-cc} -Iuserlib/include -dM -E - | grep -E '^#define FIN(WATCH)?_' |
		grep -v FIN_VERSION | LC_ALL=C sort
}

make -s -j"$(nproc)" BUILD="$out" CC=gcc CFLAGS='-O0 -g' "$out"/lib/libfinloop{,-http}.so
# Dropping the private types drops the parameters that point to them, so each call is here as well.
{
	cat selftests/tree/loose_types.c
	nm -Dj --defined-only "$out"/lib/libfinloop{,-http}.so |
		sed -n 's/\(.*\)@@FINLOOP_.*/__typeof__(\1) *call_\1;/p'
} | gcc -g -shared -fPIC -Iuserlib/include -Ikmod/uapi -xc - -o "$out/lib/types.so"
for name in libfinloop libfinloop-http types; do
	abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
		--drop-undefined-syms --suppressions selftests/tree/private.suppr "$out/lib/$name.so" |
		sed "s|$PWD/||" >"$out/$name.abi"
	if [ "$1" = write ]; then
		cp "$out/$name.abi" "$baseline"
	else
		abidiff --no-added-syms --suppressions selftests/tree/system.suppr \
			"$baseline/$name.abi" "$out/$name.abi"
	fi
done
if [ "$1" = write ]; then
	constants >"$baseline/constants"
else
	changed=$(LC_ALL=C comm -23 "$baseline/constants" <(constants))
	[ -z "$changed" ] || { echo "changed: $changed" && false; }
fi
