// SPDX-License-Identifier: GPL-2.0
// clients.js WAY URL COUNT - many clients of one server on loopback. It prints "ready" once all are at
// work. On SIGTERM they leave; "busy" and "single" ones end by themselves, and fail if one was lost.
const net = require('net');

const [way, url, count] = [process.argv[2], new URL(process.argv[3]), Number(process.argv[4])];
const head = (method, more = '') => `${method} ${url.pathname}${url.search} HTTP/1.1\r\nHost: a\r\n${more}\r\n`;
// How long a server that is stopping waits for the next request.
const STOP_IDLE_MS = 1000;

// A body ends with its only "$".
const endsBody = (data) => data.at(-1) == '$'.charCodeAt();

function lose(response) {
	console.log(`lost a request, after: ${response?.slice(0, 100)}`);
	process.exit(1);
}

// A client's answer waits for two turns of this process's loop at most. So if it was too late, one of
// them took half of the server's wait.
let turnedAt = performance.now(), heldUpAt = -1;
function noteTurn() {
	if (performance.now() - turnedAt >= STOP_IDLE_MS / 2)
		heldUpAt = performance.now();
}
setInterval(() => {
	noteTurn();
	turnedAt = performance.now();
}, 20).unref();

// One request after another, until a response says that it is the last.
// A client that was itself held up for longer than the server waits does not count as lost.
function busy(socket, ready) {
	let start = null, told = false, askedAt = Infinity, wasLate;

	function ask() {
		const before = performance.now();

		socket.write(head('GET'));
		noteTurn();
		wasLate = heldUpAt >= askedAt && performance.now() - askedAt >= STOP_IDLE_MS;
		askedAt = before;
	}

	socket.on('data', (data) => {
		start ??= data.toString('latin1', 0, 500);
		if (!endsBody(data))
			return;
		told = start.includes('Connection: close');
		start = null;
		if (!told)
			ask();
		ready();
	});
	socket.on('close', () => told || wasLate || lose(start));
	ask();
}

// One request. The connection stays open until all of the clients have their answers.
const answered = new Set();
function single(socket, ready) {
	let start;

	socket.on('data', (data) => {
		start ??= data.toString('latin1', 0, 500);
		if (start.startsWith('HTTP/1.1 200') && endsBody(data))
			answered.add(socket);
		if (answered.size == count)
			process.exit();
	});
	socket.on('close', () => answered.has(socket) || lose(start));
	socket.write(head('GET'), ready);
}

const ways = {
	busy,
	single,
	silent: (socket, ready) => ready(),
	upload: (socket, ready) => socket.write(head('POST', 'Content-Length: 1000000\r\n') + 'x', ready),
	halt: (socket, ready) => socket.write(head('POST', 'Content-Length: 1000000\r\n') + 'x'.repeat(20000), ready),
	stall(socket, ready) {
		socket.once('data', () => {
			socket.pause();
			ready();
		});
		socket.write(head('GET'));
	},
};

async function main() {
	for (let i = 0; i < count; i++) {
		await new Promise((ready) => {
			const socket = net.connect(url.port, url.hostname, () => ways[way](socket, ready));

			socket.on('error', () => {});
		});
	}
	console.log('ready');
	if (way != 'busy')
		setTimeout(() => process.exit(1), 300000);
}

main();
