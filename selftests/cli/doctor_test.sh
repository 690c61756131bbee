#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# The report lists only the largest groups of sockets, so keep other programs' sockets out of it.
if [ -z "${HAS_OWN_NETWORK:-}" ] && unshare -rn ip link set lo up 2>/dev/null; then
	# shellcheck disable=SC2016 # for the inner shell
	HAS_OWN_NETWORK=1 exec unshare -rn sh -c 'ip link set lo up && exec "$0"' "$0"
fi

# report EXPRESSION - of the JSON, which is called `it`.
report() {
	./finloop doctor --json | node -p "const it = JSON.parse(fs.readFileSync(0)); $1"
}

# has_group GROUPS FIELDS TEXT - the doctor gets no copy of our sockets, or it could name itself.
has_group() {
	[ "$(exec 3>&- 4>&- && report "it.sockets.$1.map((group) => [$2].join(' ')).join()")" = "$3" ]
}

test_it_finds_another_programs_close_wait_and_time_wait() {
	local port me=$BASHPID

	[ -n "${HAS_OWN_NETWORK:-}" ] || skip "needs ip and a network namespace"
	needs node
	serve --head-timeout 10ms --workers 1
	port=${url##*:}
	printf 'a"b\033c' >"/proc/$me/comm"
	exec 3<>"/dev/tcp/127.0.0.1/$port" 4<>"/dev/tcp/127.0.0.1/$port"
	cat <&3
	cat <&4
	has_group "close_wait.filter((group) => group.peer == '127.0.0.1:$port')" \
		'group.count, group.pid, group.process' "2 $me a\\x22b\\x1bc"
	./finloop doctor 3>&- 4>&- >"$tmp/report"
	grep -F "2  to 127.0.0.1:$port, a\\x22b\\x1bc (pid $me)" "$tmp/report"
	exec 3>&- 4>&-
	eventually has_group "time_wait.filter((group) => group.accepted_on == $port)" \
		'group.count, group.peer, group.pid' "2 127.0.0.1 $server"
}

test_it_says_why_the_ring_cannot_be_used() {
	../examples/without_ring EPERM ./finloop doctor | grep 'io_uring  not usable: .*seccomp'
}

test_it_says_whether_the_module_can_be_used() {
	needs node
	if [ -w /dev/finwatch ]; then
		[ "$(report it.module.usable)" = true ]
	elif [ -e /dev/finwatch ]; then
		[ "$(report it.module.usable)" = false ]
	else
		report it.module.reason | grep 'not loaded'
	fi
}

test_it_advises_on_settings_and_changes_none() {
	unshare -rn true || skip "needs a network namespace"
	# shellcheck disable=SC2016 # for the inner shell
	unshare -rn bash -ec 'cd /proc/sys/net/ipv4
		echo 0 >tcp_timestamps
		echo 1 >tcp_tw_reuse
		echo 40000 40199 >ip_local_port_range
		ulimit -n 500
		"$0" doctor
		[ "$(cat tcp_timestamps)" = 0 ]' "$PWD/finloop" | tee "$tmp/report"
	grep -A1 'tcp_timestamps  *0$' "$tmp/report" | grep 'Set 1'
	grep -A1 'ip_local_port_range  *40000 40199$' "$tmp/report" | grep 'Few ports'
	grep -A1 'open_files  *500$' "$tmp/report" | grep ulimit
	grep -A1 'tcp_tw_reuse  *1$' "$tmp/report" | grep tcp_timestamps
}

run_tests
