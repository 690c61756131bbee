#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the file server keeps to itself, and how it follows a deploy.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

says() {
	[ "$(get "$url/$1")" = "$2" ]
}

test_its_own_keys_and_logs_are_served_by_no_name() {
	make_certs
	cd "$tmp"
	cp server.pem cert.pem
	cp server.pem key.pem
	mkdir other
	echo public | tee other/access.log access.log.html >page
	echo earlier >access.log.2.gz
	ln key.pem hard
	ln -s key.pem soft
	ln -s . here
	serve --tls-cert cert.pem --tls-key key.pem --access-log access.log
	flags=-k
	all_give 404 key.pem cert.pem access.log hard soft here/key.pem %6bey.pem access.log.2.gz said
	all_give 200 page other/access.log access.log.html

	mv access.log renamed
	kill -HUP "$server"
	eventually test -e access.log
	cp key.pem renewed
	mv renewed key.pem
	all_give 404 soft renamed access.log key.pem hard
	stop_server
}

test_hidden_paths_need_a_flag_but_for_well_known() {
	mkdir -p "$tmp"/root/{.git,.well-known/acme,a/.svn}
	touch "$tmp"/root/{.env,.git/config,.git/index.html,.well-known/acme/token,.well-known/.key,a/.svn/x}
	serve --root "$tmp/root"
	all_give 404 .env %2eenv .git .git/ .git/config a/../.env .well-known/.key a/.svn/x
	all_give 200 .well-known/acme/token
	stop_server
	serve --root "$tmp/root" --serve-hidden
	all_give 200 .env .git/config
	stop_server
}

test_a_root_whose_link_is_switched_or_that_is_made_again_is_followed() {
	mkdir "$tmp"/{one,two}
	echo one >"$tmp/one/page"
	echo two >"$tmp/two/page"
	ln -s one "$tmp/current"
	cd "$tmp/current"
	serve --workers 1
	says page one
	ln -sfn two "$tmp/current"
	eventually says page two
	rm -r "$tmp/two"
	eventually all_give 404 page
	mkdir "$tmp/two"
	echo three >"$tmp/two/page"
	eventually says page three
	stop_server
}

header() {
	get -I "$url/$2" | tr -d '\r' | sed -n "s/^$1: //p"
}

test_a_file_that_is_rolled_back_is_sent_again() {
	echo new >"$tmp/page"
	serve --root "$tmp"
	since=$(header Last-Modified page)
	echo old >"$tmp/page"
	touch -d '1 day ago' "$tmp/page"
	[ "$(get -H "If-Modified-Since: $since" "$url/page")" = old ]
	stop_server
}

has_other_etag() {
	touch -d @1 "$tmp/page"
	[ "$(header ETag page)" != "$1" ]
}

test_other_contents_with_the_same_time_and_size_have_another_etag() {
	echo one >"$tmp/page"
	touch -d @1 "$tmp/page"
	serve --root "$tmp"
	etag=$(header ETag page)
	echo two >"$tmp/page"
	eventually has_other_etag "$etag"
	stop_server
}

test_files_are_served_and_none_outside_where_the_ring_and_openat2_are_refused() {
	needs curl
	mkdir -p "$tmp/root/a"
	echo secret >"$tmp/secret"
	echo page >"$tmp/root/a/index.html"
	ln -s ../a/index.html "$tmp/root/a/inside"
	ln -s ../secret "$tmp/root/up"
	ln -s "$tmp" "$tmp/root/absolute"
	FINLOOP_ENGINE=auto listen ./hardened ./finloop serve --listen 0 --root "$tmp/root"
	grep 'engine epoll' "$tmp/said"
	says a/ page
	says a/inside page
	all_give 404 up absolute/secret absent
	stop_server
}

test_a_file_is_served_if_it_exists_and_the_rest_goes_to_the_backend_of_the_root() {
	mkdir -p "$tmp"/root/{docs,assets,api}
	echo file | tee "$tmp"/root/{page,docs/index.html,api/page,.env} >/dev/null
	start_backend
	serve --root "$tmp/root" --proxy "/=$backend" --proxy "/api=$backend"
	says page file
	says docs/ file
	all_give 301 docs
	for path in '' absent assets assets/ api/page .env a%2Fb; do
		get "$url/$path" | grep -Fx "GET /$path"
	done
	get -d x "$url/page" | grep -x 'POST /page'
	stop_server
}

run_tests
