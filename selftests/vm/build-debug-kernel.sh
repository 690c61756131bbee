#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# build-debug-kernel.sh DIR - build a small kernel with KASAN, lockdep and kmemleak, once.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
dir=$1
unset MAKEFLAGS MAKELEVEL

! cmp -s "$here/debug.config" "$dir/built.config" || exit 0
"$here/../../scripts/fetch.sh" source "$dir"
cd "$dir"
echo "Building the debug kernel: about a quarter of an hour on two cores"
make -s tinyconfig >/dev/null
scripts/kconfig/merge_config.sh -m .config "$here/debug.config" >/dev/null
make -s olddefconfig
if grep ^CONFIG "$here/debug.config" | grep -vxFf .config; then
	echo "The kernel did not take the options above" >&2
	exit 1
fi
make -s -j"$(nproc)" bzImage modules
cp "$here/debug.config" built.config
