// SPDX-License-Identifier: MIT
#include <finloop/base.h>

const char *fin_version(void)
{
	return FIN_VERSION;
}
