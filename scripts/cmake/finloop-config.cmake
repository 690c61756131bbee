# SPDX-License-Identifier: MIT
#
# For find_package(finloop). It defines finloop::finloop and, if that is installed, finloop::http.
# `make install` writes finloop-paths.cmake, which says where it put the files.

cmake_policy(VERSION 3.10...3.25)

function(_finloop_import target name libdir includedir needs)
	set(library "${libdir}/lib${name}.so.${finloop_VERSION}")
	if(TARGET ${target} OR NOT EXISTS "${library}")
		return()
	endif()
	add_library(${target} SHARED IMPORTED)
	set_target_properties(${target} PROPERTIES
		IMPORTED_LOCATION "${library}"
		IMPORTED_SONAME "lib${name}.so.${abi}"
		INTERFACE_INCLUDE_DIRECTORIES "${includedir}"
		INTERFACE_LINK_LIBRARIES "${needs}")
endfunction()

function(_finloop_import_all here)
	include("${here}/finloop-paths.cmake")

	# Real paths are compared, since /lib may be a link to /usr/lib.
	get_filename_component(real_here "${here}" REALPATH)
	get_filename_component(real_home "${libdir}/cmake/finloop" REALPATH)
	if(NOT real_here STREQUAL real_home)
		# The files are in a staging directory, or have been moved.
		get_filename_component(libdir "${real_here}/../.." ABSOLUTE)
		get_filename_component(includedir "${libdir}/${includedir_from_libdir}" ABSOLUTE)
	endif()
	_finloop_import(finloop::finloop finloop "${libdir}" "${includedir}" "")
	_finloop_import(finloop::http finloop-http "${libdir}" "${includedir}" finloop::finloop)
endfunction()

_finloop_import_all("${CMAKE_CURRENT_LIST_DIR}")

foreach(_finloop_component finloop ${finloop_FIND_COMPONENTS})
	if(TARGET finloop::${_finloop_component})
		set(finloop_${_finloop_component}_FOUND TRUE)
		continue()
	endif()
	set(finloop_${_finloop_component}_FOUND FALSE)
	if(_finloop_component STREQUAL "finloop" OR finloop_FIND_REQUIRED_${_finloop_component})
		set(finloop_FOUND FALSE)
		set(finloop_NOT_FOUND_MESSAGE
			"The library for finloop::${_finloop_component} is not installed.")
	endif()
endforeach()
unset(_finloop_component)
