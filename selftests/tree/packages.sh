#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# packages.sh DIRECTORY - install the packages in a fresh Debian 12 root, with the headers of both
# kernels, and use them there. Run it as root, by `make test-packages`.
set -euo pipefail

if [ "$1" = inside ]; then
	export DEBIAN_FRONTEND=noninteractive
	cd /tmp
	apt-get update -qq
	apt-get install -qq --no-install-recommends gcc pkgconf linux-headers-{,6.12-}cloud-amd64 \
		./*.deb >log 2>&1 || { tail -n 30 log && false; }
	dkms status | tee status
	grep -q ', 6\.1\..*: installed' status
	grep -q ', 6\.12\..*: installed' status
	getent group finwatch
	ls /lib/udev/rules.d/60-finwatch.rules /lib/systemd/system/finloop.{service,socket}
	# shellcheck disable=SC2046 # a list of arguments
	cc /usr/share/doc/libfinloop-dev/examples/fetch.c -o fetch $(pkg-config --cflags --libs finloop-http)
	coproc { exec finloop serve --listen 0; }
	trap 'kill $COPROC_PID' EXIT
	read -r _ _ url _ <&"${COPROC[0]}"
	./fetch "$url/status" | cmp status
	[ -z "$(find /usr/lib -name 'libuv.so*')" ]
	finloop run true
	apt-get install -qq --no-install-recommends nodejs >log 2>&1
	finloop run --stats node -e 'fs.readFile("status", () => {})' 2>&1 | grep 'calls: [1-9][0-9]* inline'
	apt-get purge -qq finwatch-dkms >log 2>&1
	[ -z "$(find /lib/modules -name 'finwatch*')" ]
	echo "The packages work."
	exit
fi

scripts/need.sh root
root=$1/root
rm -rf "$root"
debootstrap --variant=minbase bookworm "$root" >"$1/debootstrap.log"
sed -i 'p; s/ bookworm/-security bookworm-security/' "$root/etc/apt/sources.list"
cp "$1"/*.deb "$0" "$root/tmp"
# shellcheck disable=SC2016 # for the inner shell
unshare --mount --pid --fork sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
	chroot "$0" /tmp/packages.sh inside' "$root"
