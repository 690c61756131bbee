#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Installing, and building against what is installed. It runs at the top of the tree.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

# shellcheck source=../cli/peers.sh
. selftests/cli/peers.sh

# With a space, as a home directory may have.
install_under_tmp() {
	make -s install DESTDIR="$tmp/stage d" PREFIX=/opt/fin "$@"
	mv "$tmp/stage d/opt/fin" "$tmp/fin"
	export PKG_CONFIG_PATH=$tmp/fin/lib/pkgconfig LD_LIBRARY_PATH=$tmp/fin/lib
}

# compile EXAMPLE PKG-CONFIG-ARGUMENT...
compile() {
	cp "userlib/examples/$1.c" "$tmp"
	# shellcheck disable=SC2046 # a list of arguments
	(cd "$tmp" && cc "$1.c" -o "$1" $(pkg-config --define-prefix --cflags --libs "${@:2}"))
}

test_programs_build_through_pkg_config_and_run() {
	needs pkg-config
	install_under_tmp
	listen "$tmp/fin/bin/finloop" serve --listen 0 --root docs
	compile fetch finloop-http
	readelf -d "$tmp/fetch" | grep -F '[libfinloop-http.so.0]'
	"$tmp/fetch" "$url/loop.md" | cmp docs/loop.md
	rm "$tmp"/fin/lib/*.so*
	compile fetch --static finloop-http
	"$tmp/fetch" "$url/loop.md" | cmp docs/loop.md
}

# cmake_project LINE... - a project in $tmp/app with these lines, and two examples beside them.
cmake_project() {
	rm -rf "$tmp/app"
	mkdir "$tmp/app"
	cp userlib/examples/{count,fetch}.c "$tmp/app"
	printf '%s\n' 'cmake_minimum_required(VERSION 3.19)' "$@" >"$tmp/app/CMakeLists.txt"
}

# cmake_build PREFIX
cmake_build() {
	cmake -Werror=dev -S "$tmp/app" -B "$tmp/app/build" -DCMAKE_PREFIX_PATH="$1"
	env -u MAKEFLAGS cmake --build "$tmp/app/build"
}

test_programs_build_through_cmake_and_run_from_a_moved_multiarch_prefix() {
	needs cmake
	make -s install DESTDIR="$tmp/stage" PREFIX=/opt/fin LIBDIR="/opt/fin/lib/$(cc -print-multiarch)"
	mv "$tmp/stage/opt/fin" "$tmp/moved here"
	cmake_project 'project(app C)' 'find_package(finloop 0.2 REQUIRED)' \
		'find_package(finloop REQUIRED COMPONENTS http)' \
		'add_executable(count count.c)' 'target_link_libraries(count finloop::finloop)' \
		'add_executable(fetch fetch.c)' 'target_link_libraries(fetch finloop::http)'
	cmake_build "$tmp/moved here"
	unset LD_LIBRARY_PATH
	ldd "$tmp/app/build/count" | tee "$tmp/libraries" | grep -F "$tmp/moved here/"
	! grep http "$tmp/libraries" || false
	[ "$("$tmp/app/build/count" Makefile README.md)" = "$(wc -lc Makefile README.md)" ]
	listen "$tmp/moved here/bin/finloop" serve --listen 0 --root docs
	"$tmp/app/build/fetch" "$url/loop.md" | cmp docs/loop.md
}

# cmake_finds ARGUMENTS - of find_package(), after the name. It looks only under $tmp/fin.
cmake_finds() {
	cmake_project 'project(app NONE)' "find_package(finloop $1 REQUIRED NO_DEFAULT_PATH PATHS $tmp/fin)" \
		'get_target_property(headers finloop::finloop INTERFACE_INCLUDE_DIRECTORIES)' \
		"message(\"headers in \${headers}\")"
	cmake -Werror=dev -S "$tmp/app" -B "$tmp/app/build" >"$tmp/said" 2>&1
}

# Here lib is a link to another directory, so a relative path from it would miss the headers.
test_cmake_checks_the_version_and_the_components() {
	local version

	needs cmake
	version=$(sed -n 's/.* FIN_VERSION "\(.*\)"/\1/p' userlib/include/finloop/base.h)
	mkdir -p "$tmp/fin" "$tmp/other/disk"
	ln -s "$tmp/other/disk" "$tmp/fin/lib"
	make -s install PREFIX="$tmp/fin" HTTP=no refresh_cache=
	for good in 0.1 "$version EXACT" "0.1...$version" 'OPTIONAL_COMPONENTS http'; do
		cmake_finds "$good"
		grep -x "headers in $tmp/fin/include" "$tmp/said"
	done
	for bad in 0.999 999 '0.1 EXACT' "0.1...<$version"; do
		! cmake_finds "$bad" || false
		grep -F "version: $version" "$tmp/said"
	done
	! cmake_finds 'COMPONENTS http' || false
	grep 'finloop::http is not installed' "$tmp/said"
}

test_each_example_compiles_without_the_makefiles_flags() {
	local example

	for example in "$BUILD"/examples/*; do
		cc -fsyntax-only -Wall -Werror -Iuserlib/include -isystem /usr/include/postgresql \
			"userlib/examples/${example##*/}.c"
	done
}

test_only_the_http_library_needs_nghttp2() {
	needs pkg-config
	install_under_tmp
	readelf -d "$tmp/fin/lib/libfinloop-http.so" | grep -F '[libnghttp2.so'
	pkg-config --static --libs finloop-http | grep -w -- -lnghttp2
	{
		ldd "$tmp/fin/lib/libfinloop.so"
		nm -u "$tmp/fin/lib/libfinloop.a"
		pkg-config --static --libs finloop
	} >"$tmp/needed"
	! grep -E '(lib|-l| )nghttp2' "$tmp/needed" || false
}

# Its threads can outlast every loop.
test_dlclose_leaves_the_library_loaded() {
	readelf -d "$BUILD/lib/libfinloop.so" | grep -w NODELETE
}

test_each_installed_adapter_compiles_alone_as_c_and_as_cxx() {
	local flags=(-O2 -pedantic -Wall -Wextra -Wshadow -Werror -I"$tmp/fin/include" -c -o /dev/null)

	needs g++ clang
	install_under_tmp
	flags+=(-isystem /usr/include/postgresql)
	for name in cares curl db hiredis hiredis_pool libpq; do
		for compiler in {gcc,clang}' -std=c11 -xc' {g++,clang++}' -std=c++11 -xc++'; do
			$compiler "${flags[@]}" - <<<"#include <finloop/adapters/$name.h>"
		done
		grep -F "<finloop/adapters/$name.h>" "$tmp/fin/share/man/man3/fin_${name}_"*.3
	done
}

test_the_core_builds_with_given_flags_and_without_openssl_llhttp_or_nghttp2() {
	needs pkg-config
	mkdir -p "$tmp"/broken/{openssl,nghttp2}
	echo '#error' | tee "$tmp/broken/openssl/ssl.h" >"$tmp/broken/nghttp2/nghttp2.h"
	install_under_tmp -j"$(nproc)" BUILD="$tmp/build" LLHTTP="$tmp/absent" CPPFLAGS="-I$tmp/broken" \
		CC=gcc CFLAGS='-O0 -frecord-gcc-switches' LDFLAGS=-Wl,--build-id=0xf1f1f1f1
	[ -z "$(find "$tmp/fin" -name '*http*' -o -name '*tls*')" ]
	readelf -n -p .GCC.command.line "$tmp/fin/lib/libfinloop.so" | tee "$tmp/notes" | grep f1f1f1f1
	grep -- -O0 "$tmp/notes"
	compile count finloop
	[ "$("$tmp/count" Makefile README.md)" = "$(wc -lc Makefile README.md)" ]
}

test_a_32_bit_target_is_refused_in_one_line() {
	[ "$(uname -m)" = x86_64 ] || skip "needs a compiler for x86"
	for setting in 'CC=cc -m32' 'CFLAGS=-O2 -m32' CFLAGS=-mx32 'CPPFLAGS=-m32 -nostdinc'; do
		! env -u MAKEFLAGS -u MAKELEVEL make -j4 BUILD="$tmp/build" "$setting" >"$tmp/said" 2>&1 || false
		[ "$(wc -l <"$tmp/said")" = 1 ]
		grep 'needs a 64-bit target' "$tmp/said"
		[ ! -e "$tmp/build" ]
	done
	make -s CC='cc -m32' BUILD="$tmp/build" DESTDIR="$tmp/stage" clean install-dkms
}

# With -MG the compiler passes over the headers of a 32-bit C library that is not installed.
test_each_header_tells_a_32_bit_program_and_no_package_is_for_one() {
	[ "$(uname -m)" = x86_64 ] || skip "needs a compiler for x86"
	needs dpkg-architecture
	for header in userlib/include/finloop/*.h; do
		[ "${header##*/}" != handle_check.h ] || continue
		! cc -m32 -nostdinc -M -MG -Iuserlib/include "$header" >/dev/null 2>"$tmp/said" || false
		grep -q 'needs a 64-bit target' "$tmp/said"
	done
	sed -n 's/^Architecture: //p' debian/control | tr ' ' '\n' | grep -vx all | sort -u >"$tmp/named"
	grep -x amd64 "$tmp/named"
	dpkg-architecture --list-known --match-bits 64 >"$tmp/known"
	! grep -vxFf "$tmp/known" "$tmp/named" || false
}

test_the_installed_command_finds_the_preload_wherever_libdir_is() {
	[ -e "$BUILD/lib/libfinloop-uv.so" ] || skip "needs libuv's headers"
	make -s install DESTDIR="$tmp" PREFIX=/opt/fin LIBDIR=/usr/lib/multi-arch
	[ "$(env -u LD_PRELOAD "$tmp/opt/fin/bin/finloop" run printenv LD_PRELOAD 2>&1)" = \
		"$(realpath "$tmp/usr/lib/multi-arch/libfinloop-uv.so")" ]
}

test_the_preload_needs_no_libuv_and_exports_only_libuvs_names() {
	[ -e "$BUILD/lib/libfinloop-uv.so" ] || skip "needs libuv's headers"
	! readelf -d "$BUILD/lib/libfinloop-uv.so" | grep -F '[libuv' || false
	[ -z "$(LD_BIND_NOW=1 "$BUILD/bin/finloop" run true 2>&1)" ]
	! nm -Dj --defined-only "$BUILD/lib/libfinloop-uv.so" | grep -v ^uv_ || false
}

test_a_prefix_may_have_a_tilde_or_a_trailing_slash() {
	HOME=/home/user make -s install DESTDIR="$tmp/" 'PREFIX=~/local/'
	grep -x prefix=/home/user/local "$tmp/home/user/local/lib/pkgconfig/finloop.pc"
}

test_uninstall_leaves_no_file() {
	make -s install install-dkms DESTDIR="$tmp/stage d"
	[ -e "$tmp/stage d/usr/local/share/man/man3/fin_loop_new.3" ]
	make -s uninstall uninstall-dkms DESTDIR="$tmp/stage d"
	[ -z "$(find "$tmp/stage d" ! -type d | tee /dev/stderr)" ]
}

test_the_libraries_export_what_the_headers_declare_and_no_more() {
	sed -n 's/^ \* \(fin_[a-z_]*\)() - .*/\1/p' userlib/include/finloop/*.h | sort >"$tmp/declared"
	nm -Dj --defined-only "$BUILD"/lib/libfinloop{,-http}.so | sed -n 's/@@FINLOOP_.*//p' | sort | diff "$tmp/declared" -
	! nm -Dj --defined-only "$BUILD"/lib/libfinloop{,-http}.so | grep -vE '^$|:$|FINLOOP_' || false
	nm -gj --defined-only "$BUILD"/lib/*.a | grep -vE '^$|:$' | sort | diff "$tmp/declared" -
}

test_each_header_compiles_alone_as_c_and_as_cxx() {
	local flags=(-pedantic -Wall -Wextra -Wshadow -Werror -fsyntax-only -Iuserlib/include)

	needs g++
	for header in userlib/include/finloop/*.h; do
		echo "#include <finloop/${header##*/}>" >"$tmp/${header##*/}.c"
	done
	gcc -std=c11 "${flags[@]}" "$tmp"/*.c
	g++ -std=c++11 "${flags[@]}" -xc++ "$tmp"/*.c
}

# compiles STATEMENT - with $compiler.
compiles() {
	cat >"$tmp/use.c" <<-END
		#include <finloop/finloop.h>
		struct fin_loop *loop; struct fin_route *route; const struct fin_stream *constant;
		struct fin_stream *stream; struct own *own; void *any; int fd; fin_op op; fin_cb cb;
		void use(void) { $1; }
	END
	# shellcheck disable=SC2086 # a command and its arguments
	$compiler -fsyntax-only -Iuserlib/include "$tmp/use.c"
}

test_what_is_not_a_handle_does_not_compile_as_one() {
	needs g++ clang
	for compiler in 'gcc -std=c11' 'clang -std=c11' 'g++ -std=c++11 -xc++' 'clang++ -std=c++11 -xc++'; do
		for wrong in 'fin_close(loop)' 'fin_close(route)' 'fin_close(&stream)' 'fin_close(fd)' \
			'fin_unref(op)' 'fin_ref(loop)' 'fin_on_close(route, cb, any)' 'fin_is_closing(loop)' \
			'fin_handle_hold(loop)'; do
			! compiles "$wrong" 2>/dev/null || { echo "$compiler: $wrong" && false; }
		done
		compiles 'fin_close(0)' 2>/dev/null
		compiler+=' -pedantic -Wall -Wextra -Werror'
		compiles 'fin_close(stream); fin_close(own); fin_close(any); fin_close(NULL);
			fin_close(fd++ ? stream : NULL); fin_is_closing(constant); cb = fin_close;
			fin_on_close(stream, fin_close, own); fin_handle_hold(own)'
	done
}

test_the_abi_is_that_of_the_baseline_and_a_break_would_be_seen() {
	needs abidiff
	[ "$(uname -m)" = x86_64 ] || skip "the baseline is for x86-64"
	selftests/tree/abi.sh check
	for change in "s/'FIN_RUN_ONCE' value='1'/'FIN_RUN_ONCE' value='7'/" "s/FIN_HTTP_FULL 1/FIN_HTTP_FULL 7/" \
		"s/'finwatch_event' size-in-bits='256'/'finwatch_event' size-in-bits='320'/" \
		"s/fin_close@@FINLOOP_0.1/fin_close@@FINLOOP_0.0/" "s/libfinloop.so.0/libfinloop.so.1/" \
		"/^ *<function-type/{n;/<parameter/d}"; do
		cp -rT selftests/tree/abi "$tmp/abi"
		sed -i "$change" "$tmp"/abi/*
		! selftests/tree/abi.sh check "$tmp/abi" || false
	done
}

test_the_selftests_run_from_where_they_are_installed() {
	make -s install-selftests INSTALL_PATH="$tmp/tests"
	cd "$tmp/tests"
	./run_kselftest.sh -t loop:timer_test -t http:url_test -t cli:doctor_test.sh | tee "$tmp/tap"
	[ "$(grep -c '^ok' "$tmp/tap")" = 3 ]
}

run_tests
