#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Unpack parts of Debian's packages into a directory. Needs no root, and installs nothing.
#
#   fetch.sh kselftest DIR        the harness, lib.mk, the runner and checkpatch
#   fetch.sh source DIR           the whole source tree
#   fetch.sh peers DIR            DIR/usr/bin/redis-server, promtool, nginx and haproxy; no service starts
#   fetch.sh h2o DIR              DIR/usr/bin/h2o
#   fetch.sh nginx DIR            DIR/peer/current-nginx, which is conda-forge's and needs micromamba
#   fetch.sh llhttp DIR           its header, and its source or static library, in DIR/usr/share
#   fetch.sh node DIR             DIR/bin/debian-node, which has a shared libuv, whatever Node is installed
#   fetch.sh ws DIR               DIR/usr/share/nodejs/ws, a WebSocket client and server for any Node
#   fetch.sh postgres DIR         DIR/bin/debian-postgres, which runs initdb or postgres; no cluster is made
#   fetch.sh libuv DIR [SUITE]    libuv's source, from this system's release of Debian or from SUITE
#   fetch.sh kernel DIR SUITE     DIR/vmlinuz of that suite, some DIR/modules, and DIR/build to compile against
set -euo pipefail

SOURCE=linux-source-6.12

# shellcheck source=fetch_kernel.sh
. "$(dirname "$0")/fetch_kernel.sh"

what=$1
dir=$(realpath -m "$2")
[ ! -e "$dir" ] || exit 0

# It finds its libraries beside itself, so it can be moved. Its link tells it from Debian's nginx.
fetch_nginx() {
	command -v micromamba >/dev/null || { echo "No micromamba to fetch a current nginx with." >&2 && false; }
	rm -rf "$dir.part"
	trap 'rm -rf "$dir.part"' EXIT
	echo "Downloading into $dir: nginx"
	micromamba create -qy -p "$dir.part" --override-channels -c conda-forge nginx
	mkdir "$dir.part/peer"
	ln -s ../sbin/nginx "$dir.part/peer/current-nginx"
	mv "$dir.part" "$dir"
}

if [ "$what" = nginx ]; then
	fetch_nginx
	exit
fi
if ! command -v apt-get >/dev/null; then
	echo "No apt-get to fetch the $what with. KSRC= and KDIR= can name a kernel tree." >&2
	exit 1
fi

# Package lists of our own, since the system's may be absent or too old to download from. The
# list of what is installed is left out, or apt would choose an installed version over an older one.
work=$dir.part
rm -rf "$work"
mkdir -p "$work/lists/partial" "$work/out"
trap 'rm -rf "$work"' EXIT
cd "$work"
# On a full disk apt waits for ever, and says nothing. Its lists take about this much.
head -c 100M /dev/zero >room || { echo "There is no room in ${dir%/*} to fetch the $what" >&2 && false; }
rm room
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::status=/dev/null
	-o APT::Sandbox::User=root)

update() {
	apt-get "${apt[@]}" -o APT::Update::Post-Invoke::= update 2>&1 | grep '^E:' >&2 || true
}

this_release() {
	sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# use_suite SUITE [deb-src] - from here on, fetch from that suite of Debian, at this system's mirror.
use_suite() {
	local release=${1%-backports} mirror
	local entry="${2:-deb} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"

	# shellcheck disable=SC2016 # apt's own notation
	mirror=$(apt-get "${apt[@]}" indextargets --format '$(REPO_URI)' "Codename: $(this_release)" \
		'Origin: Debian' | sed -n '1s|/$||p')
	printf '%s\n' "$entry $mirror $release main" "$entry $mirror $1 main" \
		"$entry $mirror-security $release-security main" | sort -u >suite.list
	apt+=(-o "Dir::Etc::SourceList=$work/suite.list" -o Dir::Etc::SourceParts=/dev/null)
	update
	[ "$1" = "$release" ] || apt+=(-t "$1")
}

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
	apt-cache "${apt[@]}" show $SOURCE >/dev/null 2>&1 || use_suite trixie
	download $SOURCE
	dpkg-deb --fsys-tarfile ./*.deb | tar -xO ./usr/src/$SOURCE.tar.xz | xz -dT0 |
		tar -x -C out --strip-components=1 --wildcards "${@/#/$SOURCE/}"
}

dependencies() {
	apt-cache "${apt[@]}" depends "$@" | sed -n 's/^ *Depends: //p'
}

# The dependency of package $1 whose name begins with the pattern $2.
dependency() {
	grep -m1 "^$2" <<<"$(dependencies "$1")" || { echo "apt has no package $1" >&2 && false; }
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

# HAProxy's and Redis's less usual libraries differ from one release of Debian to the next.
unpack_peers() {
	local libraries

	mapfile -t libraries < <(dependencies haproxy redis-tools libopentracing-c-wrapper0 |
		grep -E '^lib(atomic|jemalloc|lua|lzf|opentracing)' | sort -u)
	unpack redis-server redis-tools prometheus nginx haproxy "${libraries[@]}"
	rm -f out/usr/bin/prometheus
	mv out/usr/sbin/* out/usr/bin/
}

# Another vendor's nodejs may be the one that apt prefers, so the version is taken from libnode.
unpack_node() {
	local libnode version parts

	libnode=$(dependency libnode-dev 'libnode[0-9]')
	version=$(apt-cache "${apt[@]}" show --no-all-versions "$libnode" | sed -n 's/^Version: //p')
	mapfile -t parts < <(dependencies "$libnode" | grep -vE '^(<|libc6|libgcc|libstdc|libssl|zlib)')
	unpack "nodejs=$version" "$libnode" "${parts[@]}"
	# libnode cannot start without some scripts in /usr/share/nodejs, and has no setting for that
	# directory. It gets a path of the same length, which leads to a descriptor that the wrapper
	# opens.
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
	mapfile -t libraries < <(dependencies "$server" | grep -E '^lib(icu|xml2|numa|uring)')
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
	use_suite "${1:-$(this_release)}" deb-src
	echo "Downloading into $dir: the source of libuv1"
	apt-get "${apt[@]}" source --download-only libuv1 >/dev/null
	tar -xf libuv1_*.orig.tar.?z -C out --strip-components=1 --no-same-owner
}

update
case $what in
node) unpack_node ;;
ws) unpack node-ws ;;
postgres) unpack_postgres ;;
libuv) unpack_libuv "${3:-}" ;;
kselftest)
	unpack_source tools/testing/selftests/{'kselftest*',lib.mk,run_kselftest.sh} \
		scripts/{checkpatch.pl,spelling.txt,const_structs.checkpatch}
	;;
peers) unpack_peers ;;
h2o) unpack h2o libyaml-0-2 ;;
llhttp) unpack_llhttp ;;
source) unpack_source '*' ;;
kernel) unpack_kernel "$3" ;;
esac
mv out "$dir"
