// SPDX-License-Identifier: GPL-2.0
// A WebSocket backend, and clients for it.
//
//   websocket.js backend [PEM]    prints its port; with TLS, it offers HTTP/2 if $BACKEND_HTTP2 is set
//   websocket.js CLIENT URL [CA]  fails if what it expects does not happen
'use strict';
const assert = require('assert');
const crypto = require('crypto');
const { once } = require('events');
const fs = require('fs');
const WebSocket = require('ws');

const SWITCH = 'HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: ';
const FLOOD = 64 << 20;
// The proxy's --websocket-timeout, for the clients that wait for it.
const TIMEOUT_MS = Number(process.env.TIMEOUT_MS);
const [, , role, ...args] = process.argv;
const ca = args[1] && fs.readFileSync(args[1]);

// These paths speak no frames, so that a test can do what ws would not.
const rawPaths = {
	'/refuse': socket => socket.write('HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n'),
	'/h2c': socket => socket.write(`${SWITCH}h2c\r\n\r\n`),
	'/answer-last': socket => {
		let text = '';

		socket.write(`${SWITCH}websocket\r\n\r\nfirst `);
		socket.on('data', data => (text += data)).on('end', () => socket.end(text));
	},
	'/end-first': socket => {
		socket.end(`${SWITCH}websocket\r\n\r\n`);
		socket.on('data', data => console.log(`got ${data}`));
	},
};

function backend(pem) {
	const answer = (request, response) =>
		response.end(request.url === '/version' ? request.httpVersion : `upgrade=${request.headers.upgrade}`);
	const key = pem && fs.readFileSync(pem);
	const secure = process.env.BACKEND_HTTP2 ? require('http2').createSecureServer : require('https').createServer;
	const server = pem ? secure({ key, cert: key, allowHTTP1: true }, answer) : require('http').createServer(answer);
	const sockets = new WebSocket.Server({ noServer: true });

	server.on('upgrade', (request, socket, head) => {
		socket.on('error', () => {});
		if (rawPaths[request.url])
			return rawPaths[request.url](socket);
		sockets.handleUpgrade(request, socket, head, ws => {
			ws.on('error', () => {});
			ws.on('close', code => console.log(`closed ${code}`));
			ws.on('message', (data, binary) => ws.send(data, { binary }));
			ws.send(request.headers['x-forwarded-for']);
		});
	});
	server.listen(0, '127.0.0.1', () => console.log(server.address().port));
}

function connect(options) {
	return new WebSocket(args[0].replace('http', 'ws'), 'chat', { ca, ...options });
}

// Masking a flood would take most of the time, and ws skips a mask of zeros.
const UNMASKED = { generateMask: mask => mask.fill(0) };

async function open(options) {
	const ws = connect(options);

	assert.equal((await once(ws, 'message'))[0], '127.0.0.1');
	assert.equal(ws.protocol, 'chat');
	return ws;
}

function openRaw(behind) {
	const { protocol, hostname, port, pathname } = new URL(args[0]);
	const socket = require(protocol === 'https:' ? 'tls' : 'net')
		.connect({ host: hostname, port, ca, allowHalfOpen: true });

	socket.text = '';
	socket.on('data', data => (socket.text += data));
	socket.write(`GET ${pathname} HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\n` +
		`Upgrade: websocket\r\n\r\n${behind}`);
	return socket;
}

const clients = {
	async echo() {
		const ws = await open();

		for (const size of [0, 1, 70000, 3000000]) {
			const data = crypto.randomBytes(size);

			ws.send(data);
			assert(data.equals((await once(ws, 'message'))[0]));
		}
		ws.ping();
		await once(ws, 'pong');
		ws.close(4001);
		assert.equal((await once(ws, 'close'))[0], 4001);
	},

	// A browser would try it on the HTTP/2 connection if the server's settings allowed that.
	async besideHttp2() {
		const session = require('http2').connect(args[0], { ca });
		const [settings] = await once(session, 'remoteSettings');

		assert(!settings.enableConnectProtocol);
		await clients.echo();
		assert.equal((await once(session.request().resume(), 'response'))[0][':status'], 200);
		session.close();
	},

	async hold() {
		const ws = await open();

		console.log('open');
		console.log(`closed ${(await once(ws, 'close'))[0]}`);
	},

	// Ping for twice the timeout, and then wait to be closed. If any process is held up, the close
	// may come first, and then this starts again. It never comes within the timeout of a ping.
	async ping() {
		for (let lasted = 0; lasted < 2 * TIMEOUT_MS;) {
			const ws = connect().on('error', () => {});
			let heardAt = performance.now(), openedAt;

			function ping() {
				const sentAt = performance.now();

				ws.ping();
				ws.once('pong', () => {
					heardAt = sentAt;
					lasted = sentAt - openedAt;
					if (lasted < 2 * TIMEOUT_MS)
						setTimeout(ping, TIMEOUT_MS / 10);
				});
			}

			await once(ws, 'open');
			openedAt = performance.now();
			ping();
			await new Promise(resolve => ws.on('close', resolve));
			assert(performance.now() - heardAt >= TIMEOUT_MS);
		}
	},

	// Send a flood without reading, and only then read its echo.
	async stall() {
		const ws = await open(UNMASKED), piece = Buffer.alloc(1 << 20);
		let left = FLOOD;

		ws.pause();
		for (let sent = 0; sent < FLOOD; sent += piece.length)
			await new Promise(resolve => ws.send(piece, resolve));
		ws.on('message', data => (left -= data.length) || ws.close()).resume();
		await once(ws, 'close');
		assert.equal(left, 0);
	},

	// Ask for a long echo and never read it, while sending enough not to be idle.
	async neverRead() {
		const ws = connect(UNMASKED);

		await once(ws, 'open');
		const timer = setInterval(() => ws.pong(), TIMEOUT_MS / 10);

		ws.pause();
		ws.send(Buffer.alloc(FLOOD / 4));
		await new Promise(resolve => ws.on('error', () => {}).on('close', resolve));
		clearInterval(timer);
	},

	async halfClose() {
		const socket = openRaw('\r\nearly ');

		await once(socket, 'data');
		socket.end('late');
		await once(socket, 'end');
		assert.equal(socket.text.split('\r\n\r\n')[1], 'first \r\nearly late');
	},

	async writeAfterEnd() {
		const socket = openRaw('');

		await once(socket, 'end');
		socket.end('more');
	},

	async smuggle() {
		const socket = openRaw('GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n');

		await once(socket, 'end');
		socket.end();
		console.log(socket.text.match(/HTTP\/1.1 \d+/g).join());
	},
};

if (role === 'backend') {
	backend(args[0]);
} else {
	process.exitCode = 1;
	clients[role]().then(() => (process.exitCode = 0));
}
