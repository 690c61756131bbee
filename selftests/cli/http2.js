// SPDX-License-Identifier: GPL-2.0
// http2.js CLIENT URL [CA] - clients on Node's http2, most for a proxy in front of backend.js. Each
// fails if what it expects does not happen.
'use strict';
const assert = require('assert');
const crypto = require('crypto');
const { once } = require('events');
const fs = require('fs');
const http2 = require('http2');

const [, , role, url, caFile] = process.argv;
const ca = caFile && fs.readFileSync(caFile);

async function connect(options) {
	const session = http2.connect(url, { ca, ...options });

	await once(session, 'connect');
	return session;
}

function post(session, path, options) {
	return session.request({ ':method': 'POST', ':path': path }, options);
}

// Resolves to the body of a response that is a success.
function bodyOf(stream) {
	const pieces = [];
	let status;

	return new Promise((resolve, reject) => {
		stream.on('response', head => (status = head[':status']));
		stream.on('data', piece => pieces.push(piece)).on('error', reject);
		stream.on('close', () => status === 200 && !stream.rstCode ? resolve(Buffer.concat(pieces)) :
			reject(new Error(`status ${status}, reset with ${stream.rstCode}`)));
	});
}

async function get(session, path) {
	return String(await bodyOf(session.request({ ':path': path })));
}

// Node itself refuses a request that it has not sent when a GOAWAY comes.
function ignoreRefusal(stream) {
	return error => {
		if (stream.rstCode !== http2.constants.NGHTTP2_REFUSED_STREAM)
			throw error;
	};
}

// Posts until the session takes no more, and prints the body of each request that is answered.
async function postInTurn(session) {
	while (!session.closed && !session.destroyed) {
		const name = crypto.randomUUID();
		const stream = post(session, '/once');

		await bodyOf(stream.end(name)).then(() => console.log(`answered ${name}`), ignoreRefusal(stream));
	}
}

// Its response goes on for as long as its request does.
function echo(session) {
	const stream = post(session, '/echo');

	stream.write('a');
	return stream;
}

async function cancelOne(session) {
	const stream = echo(session);

	await once(stream, 'data').then(() => stream.destroy(), ignoreRefusal(stream));
}

// Cancel more requests than a flood of resets may have, with at most @each on a connection. One
// request is open all the while.
async function outlastCancels(session, each) {
	const bystander = echo(session);

	await once(bystander, 'data');
	for (let done = 0; done < 1200; done += 25) {
		if (session.closed || (done && done % each === 0))
			session = await connect();
		await Promise.all(Array.from({ length: 25 }, () => cancelOne(session)));
	}
	assert.equal(String(await once(bystander.end('b'), 'data')), 'b');
}

const clients = {
	async resume(session) {
		await get(session, '/');
		const resumed = await connect({ session: session.socket.getSession() });

		assert(resumed.socket.isSessionReused());
		assert.equal(await get(resumed, '/'), 'home\n');
	},

	async gather(session) {
		const bodies = await Promise.all(Array.from({ length: 50 }, () => get(session, '/gather?50')));

		assert.equal(bodies.join(''), '$'.repeat(50));
	},

	// Each piece is sent only when the one before has come back.
	async converse(session) {
		const stream = post(session, '/echo');

		for (const piece of ['one', 'two', 'three']) {
			stream.write(piece);
			assert.equal(String(await once(stream, 'data')), piece);
		}
		await once(stream.end(), 'close');
		assert.equal(stream.rstCode, 0);
	},

	async trailers(session) {
		const stream = post(session, '/trailer', { waitForTrailers: true });

		stream.on('wantTrailers', () => stream.sendTrailers({ 'x-sum': 'there' }));
		const [[trailers]] = await Promise.all([once(stream, 'trailers'), bodyOf(stream.end('a'))]);

		assert.equal(trailers['x-sum'], 'there back');
	},

	async stall(session) {
		const stalled = session.request({ ':path': '/produce?8' });

		await once(stalled, 'readable');
		assert.equal((await get(session, '/produce?4')).length, 4 << 20);
		stalled.on('data', () => {});
		await once(stalled, 'end');
		assert.equal(stalled.rstCode, 0);
	},

	async cancel(session) {
		const stream = session.request({ ':path': '/hang' });

		while (await get(session, '/hanging') !== '1');
		stream.close(http2.constants.NGHTTP2_CANCEL);
		while (await get(session, '/hanging') !== '0');
	},

	cancelOften: session => outlastCancels(session, Infinity),
	cancelOnManyConnections: session => outlastCancels(session, 100),

	// On one connection, until the server ends it.
	async post(session) {
		await Promise.all(Array.from({ length: 16 }, () => postInTurn(session)));
	},

	// On one connection after another, until SIGINT.
	async postAndReconnect(session) {
		let isInterrupted = false;

		process.on('SIGINT', () => (isInterrupted = true));
		await clients.post(session);
		while (!isInterrupted)
			await clients.post(await connect());
	},
};

// Node also exits, with a promise unsettled, when the last connection closes.
process.exitCode = 1;
connect().then(clients[role]).then(() => process.exit(0));
