// SPDX-License-Identifier: MIT
/*
 * HTTP dates (RFC 9110, 5.6.7). strftime() is not used, because they are in English in every
 * locale.
 */
#include <stdio.h>

#include "http/message.h"

#define LAST_SECOND INT64_C(253402300799) /* The end of the year 9999. */

static const char months[12][4] = { "Jan", "Feb", "Mar", "Apr", "May", "Jun",
				    "Jul", "Aug", "Sep", "Oct", "Nov", "Dec" };

static char *put_two(char *out, int number, char then)
{
	*out++ = (char)('0' + number / 10);
	*out++ = (char)('0' + number % 10);
	*out++ = then;
	return out;
}

char *fin_http_date_format(time_t when, char text[FIN_HTTP_DATE_MAX])
{
	static const char days[7][6] = { "Sun, ", "Mon, ", "Tue, ", "Wed, ",
					 "Thu, ", "Fri, ", "Sat, " };
	char *out = text;
	struct tm tm;

	when = when < 0 ? 0 : when > LAST_SECOND ? (time_t)LAST_SECOND : when;
	gmtime_r(&when, &tm);
	out = stpcpy(put_two(stpcpy(out, days[tm.tm_wday]), tm.tm_mday, ' '), months[tm.tm_mon]);
	out = stpcpy(put_number(stpcpy(out, " "), tm.tm_year + 1900, 10), " ");
	stpcpy(put_two(put_two(put_two(out, tm.tm_hour, ':'), tm.tm_min, ':'), tm.tm_sec, ' '),
	       "GMT");
	return text;
}

time_t fin_http_date_parse(const char *text)
{
	struct tm tm = { 0 };
	char month[4];
	int end = 0;

	if (sscanf(text, "%*[A-Za-z], %2d%*1[ -]%3[A-Za-z]%*1[ -]%4d %2d:%2d:%2d GMT%n",
		   &tm.tm_mday, month, &tm.tm_year, &tm.tm_hour, &tm.tm_min, &tm.tm_sec, &end) != 6)
		sscanf(text, "%*3[A-Za-z] %3[A-Za-z] %2d %2d:%2d:%2d %4d%n", month, &tm.tm_mday,
		       &tm.tm_hour, &tm.tm_min, &tm.tm_sec, &tm.tm_year, &end);
	if (!end || text[end])
		return -1;
	while (tm.tm_mon < 12 && strcmp(month, months[tm.tm_mon]) != 0)
		tm.tm_mon++;
	if (tm.tm_year >= 0 && tm.tm_year < 100)
		tm.tm_year += tm.tm_year < 70 ? 2000 : 1900;
	if (tm.tm_mon == 12 || tm.tm_year < 1970 || tm.tm_mday < 1 || tm.tm_mday > 31 ||
	    (unsigned int)tm.tm_hour > 23 || (unsigned int)tm.tm_min > 59 ||
	    (unsigned int)tm.tm_sec > 60)
		return -1;
	tm.tm_year -= 1900;
	return timegm(&tm);
}
