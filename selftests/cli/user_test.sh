#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# Makes $tmp/site, which anyone can read, and $tmp/secret, which only root can enter.
prepare() {
	[ "$EUID" = 0 ] || skip "needs root"
	chmod 755 "$tmp/.." "$tmp"
	mkdir -m 755 "$tmp/site"
	mkdir -m 700 "$tmp/secret"
	install -m 644 tap.sh "$tmp/site/file"
}

# threads_have FIELD VALUE - in /proc, with single spaces.
threads_have() {
	[ "$(sed -n "s/^$1://p" /proc/"$server"/task/*/status | sort -u | xargs)" = "$2" ]
}

test_every_thread_gives_up_user_groups_and_capabilities() {
	prepare
	needs curl setpriv
	install -m 640 tap.sh "$tmp/site/roots"
	listen setpriv --groups 0,1 --securebits +no_setuid_fixup \
		./finloop serve --listen 0 --root "$tmp/site" --access-log "$tmp/log" --user nobody
	get "$url/file" | cmp tap.sh
	[ "$(status "$url/roots")" = 403 ]
	eventually test -s "$tmp/log"
	uid=$(id -u nobody) gid=$(id -g nobody)
	threads_have Uid "$uid $uid $uid $uid"
	threads_have Gid "$gid $gid $gid $gid"
	threads_have Groups "$(id -G nobody | xargs -n 1 | sort -n | xargs)"
	threads_have CapPrm 0000000000000000
	threads_have NoNewPrivs 1
	stop_server
}

test_numbers_need_no_account_and_a_low_port_is_bound_first() {
	prepare
	unshare -n true || skip "needs a network namespace"
	listen unshare -n ./finloop serve --listen 0.0.0.0:80 --metrics 0.0.0.0:81 --workers 2 \
		--root "$tmp/site" --user 54321:54322
	threads_have Uid '54321 54321 54321 54321'
	threads_have Gid '54322 54322 54322 54322'
	threads_have Groups ''
	stop_server
}

test_a_mistake_in_the_user_is_named() {
	refused 'there is no user "no-such-user"' --user no-such-user
	refused 'there is no user "4294967295"' --user 4294967295:1
	refused 'there is no group "-1"' --user nobody:-1
	refused 'write 54321:GROUP' --user 54321
	refused '--user 0 is root' --user 0
	refused "give a user's name or number" --user :1
}

test_a_right_that_is_missing_is_named() {
	prepare
	needs setpriv
	refused "--root $tmp/secret: Permission denied" --listen 0 --user nobody --root "$tmp/secret"
	! setpriv --bounding-set -setuid ./finloop serve --listen 0 --user nobody 2>"$tmp/errors" || false
	grep 'Operation not permitted: start as root' "$tmp/errors"
}

test_a_key_that_only_root_can_read_is_loaded_once_and_stays_private() {
	prepare
	needs curl
	tmp=$tmp/secret make_certs
	chmod 644 "$tmp/secret/server.pem"
	ln "$tmp/secret/server.pem" "$tmp/site/link"
	listen ./finloop serve --listen 0 --root "$tmp/site" --user nobody \
		--tls-cert "$tmp/secret/server.pem"
	has_said 1 'SIGHUP will not be able to load --tls-cert .*Permission denied'
	[ "$(status -k "$url/link")" = 404 ]
	kill -HUP "$server"
	eventually has_said 1 'keeping the old .*Permission denied'
	get --cacert "$tmp/secret/ca.pem" "$url/file" | cmp tap.sh
	stop_server
}

# The user reaches the root as the current directory, but cannot look up the key's path.
test_a_renewed_key_stays_private_though_the_user_cannot_follow_its_path() {
	prepare
	needs curl
	make_certs
	mv "$tmp/site" "$tmp/secret"
	cd "$tmp/secret/site"
	install -m 644 "$tmp/server.pem" key.pem
	cp key.pem key.pem.old
	listen "$here/finloop" serve --listen 0 --user nobody --tls-cert "$PWD/key.pem"
	install -m 644 "$tmp/server.pem" renewed
	mv renewed key.pem
	[ "$(status -k "$url/file")" = 200 ]
	[ "$(status -k "$url/key.pem")" = 404 ]
	[ "$(status -k "$url/key.pem.old")" = 404 ]
	stop_server
}

test_a_log_in_a_directory_of_roots_is_written_and_can_be_rotated() {
	prepare
	serve --root "$tmp/site" --user nobody --access-log "$tmp/log" --workers 1
	[ "$(stat -c %U "$tmp/log")" = nobody ]
	mv "$tmp/log" "$tmp/old"
	kill -HUP "$server"
	eventually has_said 1 'Permission denied: going on with the file that was open'
	get -o /dev/null "$url/first"
	eventually grep first "$tmp/old"
	install -o nobody /dev/null "$tmp/log"
	kill -HUP "$server"
	eventually eval "get -o /dev/null $url/second && grep second $tmp/log"
	stop_server

	serve --root "$tmp/site" --user nobody --access-log "$tmp/secret/log"
	get -o /dev/null "$url/third"
	stop_server
	grep third "$tmp/secret/log"
}

test_root_follows_no_link_to_a_log_and_gives_away_no_old_file() {
	prepare
	install -m 644 /dev/null "$tmp/roots"
	serve --root "$tmp/site" --user nobody --access-log "$tmp/roots"
	stop_server
	[ "$(stat -c %u "$tmp/roots")" = 0 ]
	ln -s roots "$tmp/soft"
	refused 'Permission denied' --listen 0 --root "$tmp/site" --user nobody --access-log "$tmp/soft"
	ln "$tmp/roots" "$tmp/hard"
	refused 'Permission denied' --listen 0 --root "$tmp/site" --user nobody --access-log "$tmp/hard"
}

test_root_follows_no_link_to_a_logs_directory() {
	prepare
	install -d -o nobody "$tmp/home" "$tmp/logs"
	ln -s ../secret "$tmp/home/logs"
	refused 'Permission denied' --listen 0 --root "$tmp/site" --user nobody \
		--access-log "$tmp/home/logs/log"
	[ ! -e "$tmp/secret/log" ]
	touch "$tmp/secret/log"
	refused 'Permission denied' --listen 0 --root "$tmp/site" --user nobody \
		--access-log "$tmp/home/logs/log"
	ln -sfn ../logs "$tmp/home/logs"
	serve --root "$tmp/site" --user nobody --access-log "$tmp/home/logs/log"
	get -o /dev/null "$url/file"
	stop_server
	grep 'GET /file' "$tmp/logs/log"
}

test_a_unix_socket_is_the_users_and_does_not_block_the_next_start() {
	prepare
	for _ in 1 2; do
		serve --root "$tmp/site" --user nobody:54322 --listen "unix:$tmp/socket"
		[ "$(stat -c %U:%g "$tmp/socket")" = nobody:54322 ]
		get --unix-socket "$tmp/socket" http://localhost/file | cmp tap.sh
		stop_server
	done
}

run_tests
