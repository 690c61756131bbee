/* SPDX-License-Identifier: MIT */
/* Hashing strings, by FNV-1a. */
#ifndef UTIL_HASH_H
#define UTIL_HASH_H

#include <stdint.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* Add @text to @hash. Its NUL counts too, so that "a" and "bc" differ from "ab" and "c". */
static inline uint64_t hash_add(uint64_t hash, const char *text)
{
	do {
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	} while (*text++);
	return hash;
}

/* An index into a table whose @size is a power of two. */
static inline uint64_t hash_index(uint64_t hash, uint64_t size)
{
	return (hash ^ hash >> 32) & (size - 1);
}

#endif
