/* SPDX-License-Identifier: MIT */
/* Parsing numbers with units. Each function returns a negative number for text that is invalid. */
#ifndef CLI_QUANTITY_H
#define CLI_QUANTITY_H

double parse_number(const char *text);
double parse_bytes(const char *text);
double parse_nanoseconds(const char *text);

#endif
