# SPDX-License-Identifier: MIT
#
# Write a page of Markdown for the header that read.awk has read, and an index of them all.

function markdown(text,    out, word) {
	while (match(text, /@[a-z_A-Z0-9]+(->[a-z]+)?|&(struct |enum )?fin_[a-z_]+|-?(fin|FIN)_[a-z_A-Z0-9]+(\(\))?/)) {
		word = substr(text, RSTART, RLENGTH)
		out = out substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		# As in "unix:@app" and "user@host", which have no parameter.
		if (out ~ /[:a-z]$/ && word ~ /^@/) {
			out = out word
			continue
		}
		sub(/^[@&]/, "", word)
		out = out "`" word "`"
	}
	out = out text
	sub(/\n$/, "", out)
	gsub(/\n/, "\n\n", out)
	return out
}

function write_entry(file, n,    k) {
	print "\n## " (kind[n] == "" ? name[n] "()" : kind[n] " " name[n]) "\n" > file
	print markdown(summary[n]) "\n\n```\n" code[n] "```" > file
	for (k = 1; k <= fields[n]; k++)
		print (k == 1 ? "\n" : "") "- `" field[n, k] "`: " markdown(meaning[n, k]) > file
	if (body[n] != "")
		print "\n" markdown(body[n]) > file
	if (returns[n] != "")
		print "\nReturns " markdown(returns[n]) > file
}

function write_markdown(    page, file, n, sentence) {
	if (!count)
		return
	page = substr(header, 1, length(header) - 2) ".md"
	sub(/\//, "_", page)
	file = dir "/" page
	print "# finloop/" header "\n\n" markdown(about) > file
	for (n = 1; n <= others; n++)
		print (n == 1 ? "\n```\n" : "") other[n] (n == others ? "```" : "") > file
	for (n = 1; n <= count; n++)
		write_entry(file, n)
	close(file)
	sentence = about
	sub(/\.[ \n].*/, ".", sentence)
	index_rows = index_rows "| [" header "](" page ") | " markdown(sentence) " |\n"
}

function write_index(    file) {
	file = dir "/README.md"
	print "# API reference\n\n`make baselines` makes these pages from the headers' comments, and" > file
	print "`make install` makes a manual page for each call and type. `<finloop/finloop.h>` includes" > file
	print "every header but the adapters and those for HTTP and TLS.\n\n| Header | Has |\n|---|---|" > file
	printf "%s", index_rows > file
}
