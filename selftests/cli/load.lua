-- SPDX-License-Identifier: GPL-2.0
-- wrk -s load.lua URL [COUNT] - print a line for each response, and send no more after COUNT of them.
local left

function init(args)
	left = tonumber(args[1]) or math.huge
	io.stdout:setvbuf("line")
end

function response()
	io.write("answered\n")
	left = left - 1
	if left == 0 then wrk.thread:stop() end
end
