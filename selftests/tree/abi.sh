#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# abi.sh write|check [BASELINE] - the libraries' ABI, and the constants of theirs and the module's.
# Adding is allowed. A struct that grows at its end needs a new baseline: `make baselines`.
set -euo pipefail

baseline=${2:-selftests/tree/abi}
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
libraries=("$BUILD"/lib/libfinloop{,-http}.so)
export LC_ALL=C

symbols() {
	local library name

	for library in "${libraries[@]}"; do
		name=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
		nm -Dj --defined-only "$library" | sed -n "/@/s/^/$name /p"
	done | sort
}

constants() {
	cat userlib/include/finloop/*.h kmod/uapi/finwatch.h |
		${CC:-cc} -Iuserlib/include -dM -E - | grep -E '^#define FIN(WATCH)?_' |
		grep -v FIN_VERSION | sort
}

# Types are taken from the headers, as a program sees them. In the libraries' own debug sections they
# depend on which private structs each source file can see.
types() {
	{
		cat selftests/tree/loose_types.c
		sed -n 's/.* \(.*\)@@.*/__typeof__(\1) *call_\1;/p' "$out/symbols"
	} | gcc -g -shared -fPIC -Iuserlib/include -Ikmod/uapi -xc - -o "$out/types.so"
	abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
		--drop-undefined-syms "$out/types.so" | sed "s|$PWD/||"
}

make -s -j"$(nproc)" BUILD="$BUILD" "${libraries[@]}"
symbols >"$out/symbols"
constants >"$out/constants"
types >"$out/types.abi"
if [ "$1" = write ]; then
	cp "$out"/{symbols,constants,types.abi} "$baseline"
	exit
fi
for list in symbols constants; do
	changed=$(comm -23 "$baseline/$list" "$out/$list")
	[ -z "$changed" ] || { echo "changed or gone: $changed" && false; }
done
abidiff --no-added-syms --suppressions selftests/tree/system.suppr "$baseline/types.abi" "$out/types.abi"
