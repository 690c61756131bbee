-- SPDX-License-Identifier: GPL-2.0
-- wrk -s wrk.lua URL [-- PAGES PAUSE_MS UPLOAD [close]] - print wrk's figures as JSON, on the last line.
--
-- With more than one page, the requests go round /page-0.html and its successors. With a pause,
-- each connection waits for that long on average between a response and its next request. Unless
-- UPLOAD is 0, each request is a PUT of that many bytes.

-- wrk looks for request() and delay() after init(), and is faster without them.
function init(args)
	local pages, pause_ms = tonumber(args[1] or 1), tonumber(args[2] or 0)
	local upload = tonumber(args[3] or 0)
	local requests, sent = {}, 0

	if upload > 0 then
		wrk.method, wrk.body = "PUT", string.rep("x", upload)
	end
	if args[4] == "close" then
		wrk.headers["Connection"] = "close"
	end
	for n = 0, pages - 1 do
		requests[n] = wrk.format(nil, "/page-" .. n .. ".html")
	end
	if pages > 1 then
		request = function()
			sent = sent + 1
			return requests[sent % pages]
		end
	end
	if pause_ms > 0 then
		delay = function()
			return math.floor(2 * pause_ms * math.random() + 0.5)
		end
	end
end

function done(summary, latency)
	local errors = 0

	for _, count in pairs(summary.errors) do
		errors = errors + count
	end
	print(string.format(
		'{"requests": %d, "bytes": %d, "duration_us": %d, "errors": %d, "p50_us": %d, "p99_us": %d}',
		summary.requests, summary.bytes, summary.duration, errors,
		latency:percentile(50), latency:percentile(99)))
end
