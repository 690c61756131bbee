// SPDX-License-Identifier: GPL-2.0
#include "certs.h"

int main(void)
{
	make_certs();
	return 0;
}
