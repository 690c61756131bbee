// SPDX-License-Identifier: GPL-2.0
// backend.js [PORT [FILE]] - a backend that misbehaves on request. The last part of the path says
// how. It prints its port, and appends the body of each POST to /once to FILE. PORT may be the
// absolute path of a Unix socket. It speaks TLS if $BACKEND_PEM names a certificate with its key,
// and only HTTP/2 if $BACKEND_HTTP2 is set.
const crypto = require('crypto');
const fs = require('fs');
const http = require('http');
const http2 = require('http2');
const https = require('https');

const block = Buffer.alloc(1 << 20, 'finloop\n');
const hanging = new Set();
const gathered = [];

// Reads more slowly than loopback can send.
function digest(request, response) {
	const hash = crypto.createHash('md5');
	let since = 0;

	request.on('data', (data) => {
		hash.update(data);
		since += data.length;
		if (since > 1 << 20) {
			since = 0;
			request.pause();
			setTimeout(() => request.resume(), 10);
		}
	});
	request.on('end', () => response.end(hash.digest('hex')));
}

function produce(response, mebibytes) {
	while (mebibytes-- > 0) {
		if (!response.write(block))
			return response.once('drain', () => produce(response, mebibytes));
	}
	response.end();
}

function once(request, response, drops) {
	let body = '';

	request.on('data', (data) => body += data);
	request.on('end', () => {
		fs.appendFileSync(process.argv[3], body + '\n');
		if (drops)
			request.socket.destroy();
		else
			response.end('ok');
	});
}

// When each connection was surely open: from its first request to its last response. The order of
// accepts and closes would not do, since a close can be seen after an accept that followed it.
const spans = new Map();
let clock = 0;

function counted(request, response) {
	const span = spans.get(request.socket) ?? { from: clock++ };

	spans.set(request.socket, span);
	setImmediate(() => {
		span.to = clock++;
		response.end('$');
	});
}

function mostAtOnce() {
	const all = [...spans.values()];

	return Math.max(...all.map(({ from }) => all.filter((span) => span.from <= from && from < span.to).length));
}

const ways = {
	digest,
	once,
	echo: (request, response) => request.pipe(response),
	dollar: (request, response) => response.end('$'),
	produce: (request, response, number) => produce(response, number),
	late: (request, response, number) => setTimeout(() => response.end('late'), number),
	hang(request, response) {
		hanging.add(response);
		response.on('close', () => hanging.delete(response));
	},
	hanging: (request, response) => response.end(String(hanging.size)),
	release(request, response) {
		hanging.forEach((held) => held.end());
		response.end();
	},
	// Answers only when that many requests are in progress at once.
	gather(request, response, number) {
		if (gathered.push(response) >= number)
			gathered.splice(0).forEach((held) => held.end('$'));
	},
	trailer(request, response) {
		request.resume().on('end', () => {
			response.write('body');
			response.addTrailers({ 'x-sum': `${request.trailers['x-sum']} back` });
			response.end();
		});
	},
	counted,
	connections: (request, response) => response.end(`${spans.size} ${mostAtOnce()}`),
	drop: (request) => request.socket.destroy(),
	bare: (request) => request.socket.end('HTTP/1.1 200 OK\nA: b\r\nContent-Length: 3\n\nok\n'),
	redirect: (request, response) => response.writeHead(302, { Location: request.headers['x-to'] }).end(),
	garbage: (request) => request.socket.end('nonsense\r\n\r\n'),
	strange: (request) => request.socket.end('HTTP/1.1 999 What\r\n\r\n'),
	cut: (request, response) => response.write('part', () => request.socket.destroy()),
	hop: (request) => request.socket.end('HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n' +
		'HTTP/1.1 418 Short And Stout\r\nConnection: x-private, close\r\nX-Private: 1\r\n' +
		'Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\nbody'),
};

function describe(request, response) {
	const lines = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\n`);

	response.end(`${request.method} ${request.url}\n${lines.join('')}`);
}

function dispatch(request, response) {
	const [path, query] = request.url.split('?');

	(ways[path.split('/').pop()] || describe)(request, response, Number(query));
}

const pem = process.env.BACKEND_PEM && fs.readFileSync(process.env.BACKEND_PEM);
const [plain, secure] = process.env.BACKEND_HTTP2 ? [http2.createServer, http2.createSecureServer] :
	[http.createServer, https.createServer];
const server = pem ? secure({ cert: pem, key: pem }, dispatch) : plain(dispatch);

// A close for idleness could cross a request.
server.keepAliveTimeout = 0;
if (process.argv[2]?.startsWith('/'))
	server.listen(process.argv[2], () => console.log(process.argv[2]));
else
	server.listen(Number(process.argv[2] || 0), '127.0.0.1', () => console.log(server.address().port));
