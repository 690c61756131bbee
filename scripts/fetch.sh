#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Unpack parts of Debian's packages into a folder. Needs no root, and installs nothing.
#
#   fetch.sh kselftest DIR        the harness, lib.mk, the runner and checkpatch
#   fetch.sh source DIR           the whole source tree
#   fetch.sh peers DIR            DIR/usr/bin/redis-server, promtool, nginx and haproxy; no service starts
#   fetch.sh llhttp DIR           its header, and its source or static library, in DIR/usr/share
#   fetch.sh node DIR             DIR/bin/debian-node, which has a shared libuv, whatever Node is installed
#   fetch.sh ws DIR               DIR/usr/share/nodejs/ws, a WebSocket client and server for any Node
#   fetch.sh postgres DIR         DIR/bin/debian-postgres, which runs initdb or postgres; no cluster is made
#   fetch.sh libuv DIR [SUITE]    libuv's source, from this system's release of Debian or from SUITE
#   fetch.sh kernel DIR VERSION   DIR/vmlinuz, DIR/tun.ko, and DIR/build to compile modules against
#   fetch.sh dm-crypt DIR         DIR/vmlinuz of Linux 6.1, and its DIR/modules for an encrypted RAM disk
set -euo pipefail

SOURCE=linux-source-6.12

what=$1
dir=$(realpath -m "$2")
[ ! -e "$dir" ] || exit 0
if ! command -v apt-get >/dev/null; then
	echo "No apt-get to fetch the $what with. KSRC= and KDIR= can name a kernel tree." >&2
	exit 1
fi

# Package lists of our own, since the system's may be absent or too old to download from.
work=$dir.part
rm -rf "$work"
mkdir -p "$work/lists/partial" "$work/out"
trap 'rm -rf "$work"' EXIT
cd "$work"
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)

update() {
	apt-get "${apt[@]}" -o APT::Update::Post-Invoke::= update 2>&1 | grep '^E:' >&2 || true
}

# debian_mirror CODENAME - where the system gets that release from.
debian_mirror() {
	# shellcheck disable=SC2016 # apt's own notation
	apt-get "${apt[@]}" indextargets --format '$(REPO_URI)' "Codename: $1" 'Origin: Debian' | sed -n 1p
}

# Debian 12 has Linux 6.12 only in its security suite, which a minimal system does not list.
add_security_suite() {
	debian_mirror bookworm |
		sed -n '1s|\(.*\)/$|deb \1-security bookworm-security main|p' >"$work/security.list"
	mkdir "$work/sources"
	cp /etc/apt/sources.list.d/* "$work/sources" 2>/dev/null || true
	mv "$work/security.list" "$work/sources"
	apt+=(-o "Dir::Etc::SourceParts=$work/sources")
	update
}

update
if [[ ! $what =~ llhttp|node|ws|postgres|libuv ]] && ! apt-cache "${apt[@]}" show $SOURCE >/dev/null 2>&1; then
	add_security_suite
fi

download() {
	echo "Downloading into $dir: $*"
	apt-get "${apt[@]}" download "$@"
}

unpack() {
	local deb

	download "$@"
	for deb in ./*.deb; do
		dpkg-deb -x "$deb" out
	done
}

unpack_source() {
	download $SOURCE
	dpkg-deb --fsys-tarfile ./*.deb | tar -xO ./usr/src/$SOURCE.tar.xz | xz -dT0 |
		tar -x -C out --strip-components=1 --wildcards "${@/#/$SOURCE/}"
}

# The dependency of package $1 whose name matches $2.
dependency() {
	apt-cache "${apt[@]}" depends "$1" | grep -om1 "Depends: $2.*" | cut -d' ' -f2 ||
		{ echo "apt has no package $1" >&2 && false; }
}

unpack_kernel() {
	local series='' headers common kbuild

	# Debian 12's own kernel goes without a version in its meta-packages' names.
	[ "$1" = 6.1 ] || series=$1-
	headers=$(dependency "linux-headers-${series}cloud-amd64" "linux-headers-$1\\.")
	common=$(dependency "$headers" 'linux-headers-.*common')
	kbuild=$(dependency "$headers" linux-kbuild)
	unpack "${headers/headers/image}" "$headers" "$common" "$kbuild"
	mv out/boot/vmlinuz-* out/vmlinuz
	xz -dcf "$(find out -name 'tun.ko*')" >out/tun.ko
	rm -rf out/boot out/lib out/usr/share
	sed -i "s|include /usr/src|include $dir/usr/src|" "out/usr/src/$headers/Makefile"
	ln -s "usr/src/$headers" out/build
}

# Debian 12 has only the source, and Debian 13 only the library. Both get the source's layout.
unpack_llhttp() {
	if ! apt-cache "${apt[@]}" show libllhttp-dev >/dev/null 2>&1; then
		unpack node-llhttp
		return
	fi
	unpack libllhttp-dev
	install -Dm644 -t out/usr/share/include/llhttp out/usr/include/llhttp.h
	install -Dm644 -t out/usr/share/llhttp out/usr/lib/*/libllhttp.a
}

# With an image of its own, since modules fit only the build that they came with.
unpack_dm_crypt() {
	local image module

	image=$(dependency linux-image-cloud-amd64 'linux-image-6\.1\.')
	unpack "$image"
	mv out/boot/vmlinuz-* out/vmlinuz
	mkdir out/modules
	for module in drivers/block/brd drivers/md/dm-{mod,crypt} crypto/{ecb,xts}; do
		mv out/lib/modules/*/kernel/"$module.ko" out/modules/
	done
	rm -rf out/boot out/lib out/usr
}

# Another vendor's nodejs may be the one that apt prefers, so the version is taken from libnode.
unpack_node() {
	local libnode version parts

	libnode=$(dependency libnode-dev 'libnode[0-9]')
	version=$(apt-cache "${apt[@]}" show --no-all-versions "$libnode" | sed -n 's/^Version: //p')
	mapfile -t parts < <(apt-cache "${apt[@]}" depends "$libnode" | sed -n 's/^ *Depends: //p' |
		grep -vE '^(<|libc6|libgcc|libstdc|libssl|zlib)')
	unpack "nodejs=$version" "$libnode" "${parts[@]}"
	# libnode cannot start without some scripts in /usr/share/nodejs, and has no setting for that
	# folder. It gets a path of the same length, which leads to a descriptor that the wrapper opens.
	LC_ALL=C sed -i 's|/usr/share/nodejs/|/proc/self/fd/99//|g' out/usr/lib/*/libnode.so.*
	install -D /dev/stdin out/bin/debian-node <<-'END'
		#!/bin/bash
		usr=$(dirname "$(realpath "$0")")/../usr
		libraries=("$usr"/lib/*-linux-*)
		export LD_LIBRARY_PATH=${libraries[0]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
		exec "$usr/bin/node" "$@" 99<"$usr/share/nodejs"
	END
}

# The server's other libraries come with apt itself or with libpq-dev. It can do without its JIT.
unpack_postgres() {
	local server libraries

	server=$(dependency postgresql 'postgresql-[0-9]')
	mapfile -t libraries < <(apt-cache "${apt[@]}" depends "$server" |
		sed -nE 's/^ *Depends: (lib(icu|xml2|numa|uring).*)/\1/p')
	unpack "$server" "${libraries[@]}"
	rm -rf out/usr/share/{doc,locale} out/usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
	install -D /dev/stdin out/bin/debian-postgres <<-'END'
		#!/bin/bash
		usr=$(dirname "$(realpath "$0")")/../usr
		libraries=("$usr"/lib/*-linux-*)
		export LD_LIBRARY_PATH=${libraries[0]}
		exec "$usr"/lib/postgresql/*/bin/"$1" "${@:2}"
	END
}

unpack_libuv() {
	local release

	release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
		"$(debian_mirror "$release") ${1:-$release} main" >source.list
	apt+=(-o "Dir::Etc::SourceList=$work/source.list" -o Dir::Etc::SourceParts=/dev/null)
	update
	echo "Downloading into $dir: the source of libuv1"
	apt-get "${apt[@]}" source --download-only libuv1 >/dev/null
	tar -xf libuv1_*.orig.tar.?z -C out --strip-components=1 --no-same-owner
}

case $what in
node) unpack_node ;;
ws) unpack node-ws ;;
postgres) unpack_postgres ;;
libuv) unpack_libuv "${3:-}" ;;
kselftest)
	unpack_source tools/testing/selftests/{'kselftest*',lib.mk,run_kselftest.sh} \
		scripts/{checkpatch.pl,spelling.txt,const_structs.checkpatch}
	;;
peers)
	unpack redis-server redis-tools prometheus nginx haproxy liblua5.3-0 libopentracing1 \
		libopentracing-c-wrapper0
	rm -f out/usr/bin/prometheus
	mv out/usr/sbin/* out/usr/bin/
	;;
llhttp) unpack_llhttp ;;
source) unpack_source '*' ;;
kernel) unpack_kernel "$3" ;;
dm-crypt) unpack_dm_crypt ;;
esac
mv out "$dir"
