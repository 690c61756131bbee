#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A PostgreSQL cluster in an empty directory of a test's, from the package that fetch.sh unpacks.
#
#   postgres.sh create DIR         its superuser is PGUSER, with the password PGPASSWORD
#   postgres.sh run DIR FLAG...    become its server, which has a Unix socket in DIR
#
# The status is 127 if the package is missing.
set -eu

home=$2

# PostgreSQL refuses to run as root.
as_owner=(setpriv --pdeathsig QUIT)
[ "$(id -u)" != 0 ] || as_owner+=(--reuid nobody --regid nogroup --clear-groups)

if [ "$1" = run ]; then
	exec env -C "$home" "${as_owner[@]}" server/bin/debian-postgres postgres -D data -F \
		-k "$home" -c shared_buffers=1MB "${@:3}"
fi

program=$(command -v debian-postgres) || exit 127
package=$(realpath "$(dirname "$program")/..")
echo "$PGPASSWORD" >"$home/password"
# The server is copied if the user nobody has no way into the directory that it came in.
if "${as_owner[@]}" test -x "$package/bin/debian-postgres"; then
	ln -s "$package" "$home/server"
else
	cp -r "$package" "$home/server"
fi
[ "$(id -u)" != 0 ] || chown -hR nobody "$home"
env -C "$home" "${as_owner[@]}" server/bin/debian-postgres initdb --no-sync --no-locale \
	--encoding UTF8 --auth scram-sha-256 --username "$PGUSER" --pwfile password data >/dev/null
