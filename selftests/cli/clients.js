// SPDX-License-Identifier: GPL-2.0
// clients.js WAY URL COUNT - many clients of one server on loopback. It prints "ready" once all are at
// work. On SIGTERM they leave; "busy" ones end by themselves, and then it prints how many were lost.
const net = require('net');

const [way, url, count] = [process.argv[2], new URL(process.argv[3]), Number(process.argv[4])];
const head = (method, more = '') => `${method} ${url.pathname}${url.search} HTTP/1.1\r\nHost: a\r\n${more}\r\n`;
let lost = 0;

// One request after another, until a response says that it is the last. A body ends with its only "$".
function busy(socket, ready) {
	let start = null, told = false;

	socket.on('data', (data) => {
		start ??= data.toString('latin1', 0, 500);
		if (data.at(-1) != '$'.charCodeAt())
			return;
		told = start.includes('Connection: close');
		start = null;
		if (!told)
			socket.write(head('GET'));
		ready();
	});
	socket.on('close', () => lost += !told);
	socket.write(head('GET'));
}

const ways = {
	busy,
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

process.on('exit', () => console.log(`${lost} lost`));
main();
