// SPDX-License-Identifier: GPL-2.0
/* Has no libuv itself. It loads each module that it is given privately, as an interpreter does. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *module = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
		int (*use_libuv)(void) = module ? dlsym(module, "use_libuv") : NULL;

		if (!use_libuv || use_libuv()) {
			fprintf(stderr, "%s failed\n", argv[i]);
			return 1;
		}
	}
	return 0;
}
