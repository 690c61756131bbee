#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh SECONDS [NAME]... - run each fuzzer for that long. Run it as `make fuzz`.
# shellcheck disable=SC2028 # printf expands the seeds
set -euo pipefail

seconds=$1
names=${*:2}
out=$BUILD/fuzzing

seeds() {
	case $1 in
	url) echo 'http://a.b:80/c?d#e| HTTPS://[::1]' ;;
	path) echo '/a/../b%20/./c?d=e+%41&f|/%2e%2e%2f;\\a' ;;
	range) echo 'br;q=0.5, gzip, *;q=0|text/html|bytes=0-1, -2|W/"e", *|Sun, 06 Nov 1994 08:49:37 GMT|Sun Nov  6 08:49:37 1994' ;;
	setting) echo '1m30s|1.5 KiB|10.0.0.0/8|[::1]/64|unix|X_Forwarded.For|x-real-ip|//127.0.0.1:90/a|log.1.gz' ;;
	message)
		echo -n 'POST http://a/b HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nConnection: x\r\n'
		echo -n 'Transfer-Encoding: chunked\r\n\r\n1;a=b\r\nc\r\n0\r\nD: e\r\n\r\n|'
		echo -n 'GET /\xc3\xa9 HTTP/1.0\r\n\r\n|HTTP/1.1 200 OK\nA: b\r\nContent-Length: 1\n\n\n|'
		echo 'HTTP/1.0 200 OK\r\nKeep-Alive: timeout=1, max=2\r\nContent-Length: 1\r\n\r\na'
		;;
	http2)
		echo -n '4:method=GET;:scheme=https;:authority=a:1;:path=/\xc3\xa9?b;cookie=a;te=trailers;cookie= b;|'
		echo -n '2:method=POST;:scheme=http;:path=/;host=[::1];content-length=2;expect=100-continue;!'
		echo -n '\x00\x00\x02\x00\x00\x00\x00\x00\x01ab\x00\x00\x05\x01\x05\x00\x00\x00\x01\x00\x01c\x01d|'
		echo -n '0:method=OPTIONS;:scheme=http;:authority=A;:path=*;host=a;!'
		echo -n '\x00\x00\x04\x01\x01\x00\x00\x00\x03\x82\x86\x84\xbe\x00\x00\x00\x09\x04\x00\x00\x00\x03'
		echo -n '\x00\x00\x04\x03\x00\x00\x00\x00\x01\x00\x00\x00\x08\x00\x00\x08\x06\x00\x00\x00\x00\x0012345678|'
		echo -n '1:status=103;link=a;!\x00\x00\x01\x01\x04\x00\x00\x00\x01\x88'
		echo -n '\x00\x00\x03\x00\x09\x00\x00\x00\x01\x01a\x00|'
		echo -n '5:status=099;|3:status=200;content-length=1;set-cookie=a;!\x00\x00\x01\x00\x01\x00\x00\x00\x01a'
		echo -n '\x00\x00\x04\x08\x00\x00\x00\x00\x03\x00\x00\x00\x01'
		echo '\x00\x00\x08\x07\x00\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00'
		;;
	esac
}

scripts/need.sh build fuzz
for name in ${names:-url path range message setting http2}; do
	# Only the final link may take the sanitizers' runtime, and not the partial link of llhttp.
	make -s -j"$(nproc)" BUILD="$out" CC=clang SANITIZE=address,undefined \
		CFLAGS="-O1 -g -fsanitize=fuzzer-no-link -fno-sanitize-link-runtime" \
		"$out/fuzz/$name"
	mkdir -p "$out/corpus/$name"
	IFS='|' read -ra texts < <(seeds "$name")
	for i in "${!texts[@]}"; do
		printf %b "${texts[i]}" >"$out/corpus/$name/seed$i"
	done
	"$out/fuzz/$name" -max_total_time="$seconds" -max_len=600 -artifact_prefix="$out/" \
		"$out/corpus/$name" >"$out/$name.log" 2>&1 || { tail -40 "$out/$name.log" && false; }
	echo "$name: $(tail -1 "$out/$name.log")"
done
