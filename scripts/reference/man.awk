# SPDX-License-Identifier: MIT
#
# Write a manual page for an entry that read.awk has found.

function roff_plain(text) {
	gsub(/\\/, "\\\\e", text)
	gsub(/-/, "\\\\-", text)
	return text
}

function roff(text,    out, word) {
	text = roff_plain(text)
	while (match(text, /@[a-z_A-Z0-9]+|&(struct |enum )?fin_[a-z_]+|(fin|FIN)_[a-z_A-Z0-9]+/)) {
		word = substr(text, RSTART, RLENGTH)
		out = out substr(text, 1, RSTART - 1) (word ~ /^@/ ? "\\fI" : "\\fB")
		text = substr(text, RSTART + RLENGTH)
		# But not from "unix:@app" or "user@host", which have no parameter.
		if (out !~ /[:a-z]\\fI$/)
			sub(/^[@&]/, "", word)
		out = out word "\\fR"
	}
	out = out text
	sub(/\n$/, "", out)
	gsub(/\n/, "\n.PP\n\\\\\\&", out)
	return "\\&" out
}

function roff_code(text) {
	return ".nf\n" roff_plain(text) ".fi"
}

function write_man(n,    file, k, related, library, title) {
	file = dir "/" name[n] ".3"
	library = header ~ /^(http|tls)/ ? "finloop\\-http" : "finloop"
	print ".TH " name[n] " 3 \"\" finloop \"finloop's manual\"\n.nh\n.ad l" > file
	title = summary[n]
	gsub(/[@&]/, "", title)
	print ".SH NAME\n" name[n] " \\- " roff_plain(title) "\n.SH SYNOPSIS" > file
	print roff_code("#include <finloop/" header ">\n\n" code[n]) > file
	print ".PP\nLink with \\fBpkg\\-config \\-\\-libs " library "\\fR.\n.SH DESCRIPTION" > file
	print roff(summary[n]) > file
	for (k = 1; k <= fields[n]; k++) {
		print ".TP\n\\fI" field[n, k] "\\fR\n" roff(meaning[n, k]) > file
	}
	if (body[n] != "")
		print ".PP\n" roff(body[n]) > file
	if (returns[n] != "")
		print ".SH RETURN VALUE\n" roff("Returns " returns[n]) > file
	print ".SH NOTES\n" roff(header ": " about) > file
	for (k = 1; k <= others; k++)
		print ".PP\n" roff_code(other[k]) > file
	for (k = 1; k <= count; k++)
		related = k == n ? related : related (related == "" ? "" : ", ") "\\fB" name[k] "\\fR(3)"
	print ".SH SEE ALSO\n" related > file
	print ".PP\nTimes are under \\fBfin_now\\fR(3), and errors under \\fBfin_error\\fR(3)." > file
	close(file)
}
