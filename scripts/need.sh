#!/bin/bash
# SPDX-License-Identifier: MIT
#
# need.sh GROUP... - get what a make target lacks.
#
# Installs with apt where it can, after saying so. Otherwise lists what is missing, and fails.
# With NEVER_SUDO set, it installs only if it is root already.
set -u

# shellcheck disable=SC2317 # called by name, from the table
{
	program() { command -v "$1" >/dev/null; }
	header() { echo "#include <$1>" | ${CC:-cc} -E - >/dev/null 2>&1; }
	fuzzer() { echo 'int LLVMFuzzerTestOneInput;' | clang "$1" -xc - -o /dev/null 2>/dev/null; }
	library() { [ -e "$(${CC:-cc} -print-file-name="$1" 2>/dev/null)" ]; }
	# Debian's modules are for Debian's Python, which another may come before in PATH.
	python_module() { /usr/bin/python3 -c "import $1" 2>/dev/null; }
}

# group, Debian package, how to tell that it is there
table() {
	cat <<-END
		build	gcc		program ${CC:-cc}
		build	libc6-dev	header stdio.h
		build	liburing-dev	header liburing.h
		build	libssl-dev	header openssl/ssl.h
		build	libnghttp2-dev	header nghttp2/nghttp2.h
		test	xz-utils	program xz
		test	rsync		program rsync
		adapters	libhiredis-dev	header hiredis/async.h
		adapters	libcurl4-openssl-dev	header curl/curl.h
		adapters	libc-ares-dev	header ares.h
		adapters	libpq-dev	header postgresql/libpq-fe.h
		peers	libpq-dev	header postgresql/libpq-fe.h
		peers	libhiredis-dev	header hiredis/hiredis.h
		peers	dnsmasq-base	program /usr/sbin/dnsmasq
		peers	e2fsprogs	program /sbin/mkfs.ext4
		peers	strace		program strace
		peers	iproute2	program ip
		peers	redis-tools	program redis-cli
		peers	curl		program curl
		peers	wrk		program wrk
		peers	libpcre2-8-0	library libpcre2-8.so.0
		peers	nodejs		program node
		peers	openssl		program openssl
		peers	nghttp2-client	program nghttp
		peers	python3-grpcio	python_module grpc
		sanitizers	libtsan2	library libtsan.a
		sanitizers	libasan8	library libasan.a
		sanitizers	libubsan1	library libubsan.a
		vm	qemu-system-x86	program qemu-system-x86_64
		vm	busybox-static	program busybox
		vm	cpio		program cpio
		dm-crypt	dmsetup		program /sbin/dmsetup
		dm-crypt	e2fsprogs	program /sbin/mke2fs
		kernel	bc		program bc
		kernel	bison		program bison
		kernel	flex		program flex
		kernel	libelf-dev	header gelf.h
		lint	clang-format	program clang-format
		lint	clang-tidy	program clang-tidy
		lint	shellcheck	program shellcheck
		lint	sparse		program sparse
		lint	perl		program perl
		lint	git		program git
		fuzz	clang		program clang
		fuzz	libclang-rt-dev	fuzzer -fsanitize=fuzzer
		lint	mypy		program mypy
		tree	clang		program clang
		tree	g++		program g++
		tree	cmake		program cmake
		tree	pkgconf		program pkg-config
		tree	abigail-tools	program abidiff
		tree	groff-base	program groff
		deb	debhelper	program dh
		deb	dh-dkms		program dh_dkms
		deb	git		program git
		root	debootstrap	program debootstrap
		lint	clang		program clang
		python	python3		program python3
		bench	libuv1-dev	header uv.h
		bench	e2fsprogs	program /sbin/mkfs.ext4
		bench	xfsprogs	program /sbin/mkfs.xfs
		bench	wrk		program wrk
		bench	nghttp2-client	program h2load
		bench	curl		program curl
		bench	openssl		program openssl
		callgrind	valgrind	program valgrind
		uv	libuv1-dev	header uv.h
		deb	libuv1-dev	header uv.h
		libuv	libuv1-dev	header uv.h
		libuv	cmake		program cmake
	END
}

missing() {
	local group package probe argument

	table | while read -r group package probe argument; do
		[[ " $* " != *" $group "* ]] || "$probe" "$argument" || echo "$package"
	done
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install() {
	local package available=()

	echo "Installing with apt-get: $*"
	as_root apt-get update -qq || return
	for package; do
		! apt-cache show "$package" >/dev/null 2>&1 || available+=("$package")
	done
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends "${available[@]}" >/dev/null
}

mapfile -t packages < <(missing "$@")
if [[ ${#packages[@]} != 0 && ($EUID = 0 || -z ${NEVER_SUDO:-}) ]] && program apt-get; then
	install "${packages[@]}"
	mapfile -t packages < <(missing "$@")
fi
[ ${#packages[@]} != 0 ] || exit 0
echo "Please install these (by their Debian names): ${packages[*]}" >&2
exit 1
