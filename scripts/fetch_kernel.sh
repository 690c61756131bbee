# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154 # fetch.sh has the variables
#
# The part of fetch.sh that unpacks a kernel. A module must be built by its kernel's own compiler and
# tools, which may need a newer libc than this system's, so those come from the kernel's suite too.

# The packages that installing these would bring to an empty system.
with_dependencies() {
	apt-get "${apt[@]}" --simulate --no-install-recommends install "$@" |
		sed -n 's/^Inst \([^ ]*\).*/\1/p'
}

# Replace each program under the given paths with a script that runs it on the unpacked libc.
wrap_programs() {
	local libraries=$dir/usr/lib/x86_64-linux-gnu:$dir/lib/x86_64-linux-gnu loader file

	loader=$(find out -type f -name ld-linux-x86-64.so.2 -printf '%P')
	find "$@" -type f -executable | while read -r file; do
		[ "$(head -c4 "$file")" = $'\177ELF' ] || continue
		mv "$file" "$file.elf"
		install /dev/stdin "$file" <<-END
			#!/bin/sh
			exec '$dir/$loader' --library-path '$libraries' --argv0 "\$0" '$dir/${file#out/}.elf' "\$@"
		END
	done
}

# Keep the modules that the tests load, where the kernel does not have them built in.
keep_modules() {
	local module file

	mkdir out/modules
	for module in tun brd dm-mod dm-crypt ecb xts; do
		file=$(find out -path '*/modules/*/kernel/*' -name "$module.ko*")
		[ -z "$file" ] || xz -dcf "$file" >"out/modules/$module.ko"
	done
}

unpack_kernel() {
	local headers image common kbuild compiler parts

	use_suite "$1"
	headers=$(dependency linux-headers-cloud-amd64 'linux-headers-[0-9]')
	image=${headers/headers/image}
	common=$(dependency "$headers" 'linux-headers-.*common')
	kbuild=$(dependency "$headers" linux-kbuild)
	compiler=$(dependency "$headers" '\(linux-compiler-\)\?gcc-')
	# Newer images are empty, and depend on packages that have the kernel and its modules.
	mapfile -t parts < <(with_dependencies "$kbuild" "$compiler"
		dependencies "$image" | grep -E '^linux-(binary|modules)-')
	unpack "$image" "$headers" "$common" "${parts[@]}"
	mv "$(find out -type f -name 'vmlinuz*')" out/vmlinuz
	keep_modules
	rm -rf out/{boot,etc,lib/modules,usr/lib/modules,usr/share}
	compiler=$(find out/usr/bin -name 'x86_64-linux-gnu-gcc-[0-9]*')
	wrap_programs "$compiler" "$(find out -name cc1)" out/usr/lib/linux-kbuild-*
	sed -i "s|/usr/src|$dir&|" "out/usr/src/$headers/Makefile"
	cat >>"out/usr/src/$headers/.kernelvariables" <<-END
		CC = $dir/${compiler#out/}
		# Our modules have no BTF, so pahole is not run.
		override PAHOLE_VERSION = \$(CONFIG_PAHOLE_VERSION)
	END
	ln -s "usr/src/$headers" out/build
}
