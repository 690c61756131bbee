#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# That fetch.sh takes a package from the archive, whatever is installed. The archive is a local
# directory.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

# fields VERSION
fields() {
	printf '%s\n' "Package: node-ws" "Version: $1" "Architecture: all" "Maintainer: none" "Description: planted"
}

# Point apt at an archive that has version 1 of one package, and at the list $tmp/installed.
make_archive() {
	mkdir -p "$tmp"/{package/DEBIAN,archive}
	chmod 755 "$tmp/package/DEBIAN"
	fields 1 >"$tmp/package/DEBIAN/control"
	echo "from the archive" >"$tmp/package/planted"
	dpkg-deb --root-owner-group --build "$tmp/package" "$tmp/archive/ws.deb"
	cat >"$tmp/archive/Packages" <<-END
		$(fields 1)
		Filename: ws.deb
		Size: $(stat -c %s "$tmp/archive/ws.deb")
		SHA256: $(sha256sum <"$tmp/archive/ws.deb" | cut -d' ' -f1)
	END
	echo "deb [trusted=yes] copy:$tmp/archive ./" >"$tmp/sources.list"
	export APT_CONFIG=$tmp/apt.conf
	cat >"$APT_CONFIG" <<-END
		Dir::Etc "$tmp";
		Dir::State::status "$tmp/installed";
	END
}

test_a_newer_installed_version_does_not_hide_the_archive() {
	command -v apt-get || skip "needs apt"
	make_archive
	{ fields 2 && echo "Status: install ok installed"; } >"$tmp/installed"
	scripts/fetch.sh ws "$tmp/ws"
	[ "$(cat "$tmp/ws/planted")" = "from the archive" ]
}

run_tests
