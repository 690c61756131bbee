# SPDX-License-Identifier: MIT
#
# Read headers with kernel-doc comments. For each header this fills in:
#
#   header, about             its path below finloop/, and its first comment
#   count                     how many entries; for each N:
#   name[N], kind[N]          kind is "", "struct", "enum" or "typedef"
#   summary[N], body[N], returns[N], code[N]
#   fields[N], field[N, K], meaning[N, K]
#   others, other[K]          declarations with a plain comment or none, such as flags
#
# and then has it written in `format`.

function finish_header(    n) {
	if (header == "")
		return
	if (format == "markdown")
		write_markdown()
	for (n = 1; n <= count; n++) {
		if (format == "man")
			write_man(n)
		else if (format == "names")
			print name[n]
	}
}

function join(text, more) {
	return text == "" || text ~ /\n$/ ? text more : text " " more
}

function start_entry(text,    word) {
	count++
	summary[count] = substr(text, index(text, " - ") + 3)
	split(substr(text, 1, index(text, " - ") - 1), word, " ")
	kind[count] = 2 in word ? word[1] : ""
	name[count] = 2 in word ? word[2] : substr(word[1], 1, length(word[1]) - 2)
	fields[count] = 0
	body[count] = returns[count] = code[count] = ""
	part = "summary"
}

function read_comment_line(text,    k) {
	k = fields[count]
	if (text ~ /^@[a-z_A-Z0-9.]+:/ && part != "body") {
		fields[count] = ++k
		field[count, k] = substr(text, 2, index(text, ":") - 2)
		meaning[count, k] = substr(text, index(text, ":") + 2)
		part = "field"
	} else if (text == "") {
		if (body[count] != "" && part == "body")
			body[count] = body[count] "\n"
		part = "body"
	} else if (sub(/^Return: /, "", text) || part == "returns") {
		returns[count] = join(returns[count], text)
		part = "returns"
	} else if (part == "field") {
		meaning[count, k] = join(meaning[count, k], text)
	} else if (part == "summary") {
		summary[count] = join(summary[count], text)
	} else {
		body[count] = join(body[count], text)
	}
}

function bare(text) {
	sub(/^ *\/?\*+\/?[ \t]*/, "", text)
	sub(/ *\*\/$/, "", text)
	return text
}

# These declare nothing for programs to use.
FILENAME ~ /(handle_check|adapters\/(driver|db_link))\.h$/ { next }

FNR == 1 {
	finish_header()
	header = FILENAME
	sub(/.*\/finloop\//, "", header)
	about = ""
	count = others = 0
	state = "about"
	next
}

state == "about" {
	about = bare($0) == "" && about != "" && !/\*\/$/ ? about "\n" : join(about, bare($0))
	if (/\*\/$/)
		state = "between"
	next
}

/^\/\* The rest of this file is not for programs to name/ { state = "private" }
state == "private" { next }

state == "between" && $0 == "/**" { state = "title"; next }
state == "title" { start_entry(bare($0)); state = "comment"; next }
state == "comment" && $0 == " */" { state = "code"; next }
state == "comment" { read_comment_line(bare($0)); next }

state == "code" {
	code[count] = code[count] $0 "\n"
	if (code[count] ~ /^#/ ? !/\\$/ : code[count] ~ /\{/ ? /^\};/ : /;$/)
		state = "between"
	next
}

# Include guards, includes and the brackets for C++ are not part of the API.
/^#(if|endif|include|define FINLOOP_)|^extern "C"|^\}$|^$/ { in_other = 0; next }

{
	if (!in_other)
		other[++others] = ""
	other[others] = other[others] $0 "\n"
	in_other = 1
}

END {
	finish_header()
	if (format == "markdown")
		write_index()
}
