// SPDX-License-Identifier: MIT
/* engine - print which engine a loop gets here and, if it is not the ring, why. */
#include <stdio.h>

#include <finloop/finloop.h>

int main(void)
{
	struct fin_loop *loop;
	int err = fin_loop_new(&loop, NULL);

	if (err) {
		fprintf(stderr, "engine: %s\n", fin_strerror(err));
		return 1;
	}
	err = fin_loop_ring_error(loop);
	if (err)
		printf("%s: %s\n", fin_loop_engine(loop), fin_strerror(err));
	else
		puts(fin_loop_engine(loop));
	return fin_loop_close(loop) != 0;
}
