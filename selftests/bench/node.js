// SPDX-License-Identifier: GPL-2.0
// node node.js KIND DEPTH - for each line of input, make file calls for that many milliseconds, and
// print the figures as a line of JSON. Every 4 bytes of small-N and large-N hold the number N.
//
// node node.js http - print a port, and serve a file there. Each line of input prints the figures
// since the line before.
'use strict';

const crypto = require('crypto');
const fs = require('fs');
const http = require('http');
const readline = require('readline');

const BLOCK = 4096;
const FILES = 1024;
const [LARGE_SIZE, LARGE_FILES] = [65536, 64];
const STREAM_SIZE = 10_000_000;
const [kind, depth] = [process.argv[2], Number(process.argv[3])];
const names = Array.from({ length: FILES }, (_, n) => `small-${n}`);
const block = Buffer.alloc(BLOCK, 1);
const written = Array.from({ length: kind === 'write' ? depth : 0 }, (_, n) => fs.openSync(`written-${n}`, 'r+'));
let operations = 0;

function must(error, isRight) {
  if (error || !isRight) throw error || new Error('wrong data');
}

function check(n, error, data, size = BLOCK) {
  must(error, data?.length === size && data.readUInt32LE(0) === n && data.readUInt32LE(size - 4) === n);
}

// Each makes one operation on file number n, and then calls done. A write is to its chain's own file.
const calls = {
  readfile: (n, done) => fs.readFile(names[n], (error, data) => done(check(n, error, data))),
  readfile64k(n, done) {
    n %= LARGE_FILES;
    fs.readFile(`large-${n}`, (error, data) => done(check(n, error, data, LARGE_SIZE)));
  },
  promises: (n, done) => fs.promises.readFile(names[n]).then((data) => done(check(n, null, data))),
  stat: (n, done) => fs.stat(names[n], (error, stats) => done(must(error, stats?.size === BLOCK))),
  write: (n, done, chain) => fs.write(written[chain], block, 0, BLOCK, 0, (error, size) => done(must(error, size === BLOCK))),
  stream(n, done) {
    // Each chunk of 64 KiB counts as an operation too.
    const stream = fs.createReadStream('stream').on('data', () => operations++);
    stream.on('close', () => done(must(null, stream.bytesRead === STREAM_SIZE)));
  },
};

// Return a function that gives the figures from now until it is called.
function startMeter() {
  const [started, cpu, before] = [performance.now(), process.cpuUsage(), operations];
  return () => {
    const { user, system } = process.cpuUsage(cpu);
    const count = operations - before;
    return { rate: count * 1000 / (performance.now() - started), cpu_us: (user + system) / count };
  };
}

async function measureRate(deadline) {
  const stop = startMeter();
  let next = 0;
  await Promise.all(Array.from({ length: depth }, (_, chain) => new Promise((resolve) => {
    const start = () => calls[kind](next++ % FILES, done, chain);
    const done = () => {
      operations++;
      return performance.now() < deadline ? start() : resolve();
    };
    start();
  })));
  return stop();
}

// Time a read that starts just after a hash for each of libuv's four threads.
async function measureBehindHashes(deadline) {
  const latencies = [];
  let waited = 0;
  do {
    let hashed = false;
    const hashes = Array.from({ length: 4 }, () => new Promise((resolve) => {
      crypto.pbkdf2('a', 'b', 100_000, 64, 'sha512', () => resolve(hashed = true));
    }));
    const started = performance.now();
    await new Promise((resolve) => { calls.readfile(operations++ % FILES, resolve); });
    latencies.push((performance.now() - started) * 1000);
    waited += hashed;
    await Promise.all(hashes);
  } while (performance.now() < deadline);
  latencies.sort((a, b) => a - b);
  return { p50_us: latencies[latencies.length >> 1], waited_percent: 100 * waited / latencies.length };
}

function serve() {
  let stop = startMeter();
  const server = http.createServer((request, response) => fs.readFile(names[1], (error, data) => {
    check(1, error, data);
    operations++;
    response.end(data);
  }));
  server.listen(0, '127.0.0.1', () => console.log(server.address().port));
  return () => {
    const figures = stop();
    stop = startMeter();
    return figures;
  };
}

const round = kind === 'http' ? serve() : kind === 'hashes' ? measureBehindHashes : measureRate;
readline.createInterface({ input: process.stdin })
  .on('line', async (line) => console.log(JSON.stringify(await round(performance.now() + Number(line)))))
  .on('close', () => process.exit());
