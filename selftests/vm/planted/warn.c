// SPDX-License-Identifier: GPL-2.0
/* Raises a real kernel warning, for the runner's own test. */
#include <linux/module.h>

static int __init planted_init(void)
{
	WARN(1, "planted\n");
	return 0;
}
module_init(planted_init);

MODULE_DESCRIPTION("A planted warning");
MODULE_LICENSE("GPL");
