// SPDX-License-Identifier: GPL-2.0
// node scenarios.js NAME - use files in the current directory, and print all that a program can see.
// What each scenario prints does not depend on timing, so two runs can be compared.
'use strict';

const { execFile, execFileSync } = require('child_process');
const crypto = require('crypto');
const { once } = require('events');
const fs = require('fs');
const { pipeline } = require('stream/promises');
const { promisify } = require('util');
const { Worker, isMainThread, parentPort, workerData } = require('worker_threads');

const say = (...words) => fs.writeSync(1, `${words.join(' ')}\n`);
const digest = (data) => `${data.length}:${crypto.createHash('sha1').update(data).digest('hex')}`;
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));

// Call the form of a function that takes a callback.
const call = (name, ...args) => new Promise((resolve, reject) => {
  fs[name](...args, (error, result) => (error ? reject(error) : resolve(result)));
});

function makeFile(name, size) {
  const data = Buffer.alloc(size, Buffer.from(times(251, (n) => (n + size) % 251)));
  fs.writeFileSync(name, data);
  return data;
}

function outcome(promise) {
  return promise.then(() => 'ok', (error) => `${error.code} ${error.errno} ${error.message}`);
}

// Start a hash on each of libuv's four threads, and then a read.
async function readBehindHashes(iterations) {
  let hashed = 0;
  makeFile('file', 4096);
  times(4, () => crypto.pbkdf2('a', 'b', iterations, 64, 'sha512', () => hashed++));
  const data = await call('readFile', 'file');
  say(data.length, 'bytes', hashed ? 'after a hash' : 'before any hash');
}

async function readInWorkers(count) {
  makeFile('file', 4096);
  const seen = await Promise.all(times(count, async () => {
    const digests = [];
    await once(new Worker(__filename, { workerData: 'read' }).on('message', (each) => digests.push(each)), 'exit');
    return `${digests.length} of ${[...new Set(digests)]}`;
  }));
  say(...seen);
}

const inWorker = {
  async read() {
    for (let n = 0; n < 25; n++) parentPort.postMessage(digest(await call('readFile', 'file')));
  },

  readForever() {
    let count = 0;
    const again = () => fs.readFile('file', () => {
      if (++count === 100) parentPort.postMessage('busy');
      again();
    });
    times(32, again);
  },
};

const scenarios = {
  async wholeFiles() {
    const sizes = [0, 1, 4096, 65537, 3 << 20];
    for (const size of sizes) {
      makeFile(`file-${size}`, size);
      say(digest(await call('readFile', `file-${size}`)), digest(await fs.promises.readFile(`file-${size}`)));
    }
    const batch = times(64, (n) => fs.promises.readFile(`file-${sizes[n % 4]}`));
    say(...(await Promise.all(batch)).map(digest));
    say(await call('readFile', '/proc/self/comm', 'utf8'), digest(await call('readFile', '/dev/null')));
  },

  async positions() {
    makeFile('file', 1000);
    const fd = await call('open', 'file', 'r');
    for (const position of [null, 500, null, 995, 1000, 2 ** 40, null]) {
      const buffer = Buffer.alloc(12, 0xff);
      say(position, await call('read', fd, buffer, 2, 8, position), buffer.toString('hex'));
    }
    const buffers = times(9, (n) => Buffer.alloc(n));
    say(await call('readv', fd, buffers, null), Buffer.concat(buffers).toString('hex'));
    say(digest(fs.readFileSync(fd)));
    say(fs.readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8').match(/flags.*/));
    await call('close', fd);
  },

  async attributes() {
    makeFile('file', 5000);
    fs.symlinkSync('file', 'link');
    const fd = fs.openSync('file');
    for (const [name, what] of [['stat', 'file'], ['stat', 'link'], ['lstat', 'link'], ['stat', '.'], ['fstat', fd]]) {
      const expected = fs[`${name}Sync`](what, { bigint: true });
      const found = await call(name, what, { bigint: true });
      say(name, found.mode, 'differs in:', Object.keys(expected).filter((key) => `${found[key]}` !== `${expected[key]}`));
    }
    say(await call('readlink', 'link'), await outcome(call('access', 'link', fs.constants.R_OK)));
  },

  async errors() {
    makeFile('file', 10);
    fs.symlinkSync('circle', 'circle');
    fs.symlinkSync('absent', 'dangling');
    // The second time, the kernel has each name cached.
    for (const path of times(2, () => ['absent', 'file/below', 'file/', 'circle', 'dangling', '.', '', 'x'.repeat(300)]).flat()) {
      for (const name of ['readFile', 'stat', 'lstat', 'access', 'readlink']) {
        say(name, await outcome(call(name, path)), await outcome(fs.promises[name](path)));
      }
    }
    say(await outcome(call('access', 'file', fs.constants.X_OK)));
    say(await outcome(call('open', 'file', fs.constants.O_DIRECTORY)));
    say(await outcome(call('open', 'dangling', fs.constants.O_NOFOLLOW)));
    for (const fd of [fs.openSync('file', 'a'), 900]) {
      say(await outcome(call('read', fd, Buffer.alloc(1), 0, 1, 0)), await outcome(call('fstat', fd)),
        await outcome(call('close', fd)));
    }
  },

  async streams() {
    makeFile('file', 2 << 20);
    for (const options of [{}, { start: 12345, end: 99999, highWaterMark: 1000 }]) {
      const chunks = [];
      for await (const chunk of fs.createReadStream('file', options)) chunks.push(chunk);
      say(chunks.length, digest(Buffer.concat(chunks)));
    }
    await pipeline(fs.createReadStream('file'), fs.createWriteStream('copy'));
    say(digest(fs.readFileSync('copy')));
    const abandoned = fs.createReadStream('file');
    await once(abandoned, 'data');
    await once(abandoned.destroy(), 'close');
    say(await outcome(once(fs.createReadStream('absent'), 'open')));
  },

  async fifo() {
    makeFile('file', 1 << 20);
    const data = await call('readFile', 'file');
    execFileSync('mkfifo', ['fifo']);
    let opened = false;
    const opening = call('open', 'fifo', 'r').finally(() => { opened = true; });
    for (let n = 0; n < 20; n++) await call('stat', 'fifo');
    say('opened without a writer:', opened);
    const writer = await call('open', 'fifo', 'w');
    const reading = call('readFile', await opening);
    say('one write took', await call('write', writer, data));
    await call('close', writer);
    say('all arrived:', data.equals(await reading));
  },

  oneWorker: () => readInWorkers(1),
  workers: () => readInWorkers(4),

  async terminatedWorker() {
    makeFile('file', 4096);
    for (let n = 0; n < 3; n++) {
      const worker = new Worker(__filename, { workerData: 'readForever' });
      say(await once(worker, 'message'), await worker.terminate(), digest(await call('readFile', 'file')));
    }
  },

  async children() {
    const run = async (...command) => (await promisify(execFile)(command[0], command.slice(1))).stdout;
    makeFile('file', 4096);
    say(digest(await call('readFile', 'file')));
    say(await run(process.execPath, __filename, 'wholeFiles'));
    await call('open', 'file', 'r');
    say('a child without libuv has', (await run('ls', '/proc/self/fd')).split('\n'));
  },

  // libuv promises this order only if its pool has one thread.
  async readAfterChange() {
    const fd = fs.openSync('file', 'w+');
    const other = await call('open', 'file', 'r');
    let stale = 0;
    for (let n = 1; n <= 200; n++) {
      const buffer = Buffer.alloc(1);
      await Promise.all([call('write', fd, Buffer.of(n), 0, 1, 0), call('read', other, buffer, 0, 1, 0)]);
      stale += buffer[0] !== n;
      stale += (await Promise.all([call('ftruncate', fd, n), call('stat', 'file')]))[1].size !== n;
      fs.writeFileSync('doomed', '');
      stale += (await Promise.all([call('unlink', 'doomed'), outcome(call('access', 'doomed'))]))[1] === 'ok';
      await call('fstat', other);
    }
    say(stale, 'stale');
  },

  shortHashes: () => readBehindHashes(1000),

  // These hashes would take hours, and an exit would wait for them.
  async endlessHashes() {
    await readBehindHashes(2 ** 31 - 1);
    process.kill(process.pid, 'SIGKILL');
  },

  liveness() {
    let rounds = 0;
    makeFile('file', 4096);
    setInterval(() => {}, 1).unref();
    process.on('beforeExit', () => {
      say('idle with', process.getActiveResourcesInfo().length, 'resources');
      if (rounds++ < 3) fs.readFile('file', (error, data) => say(digest(data)));
    });
    fs.stat('file', () => say('stat'));
    say(process.getActiveResourcesInfo());
  },

  exitWithReadsInFlight() {
    makeFile('file', 4096);
    times(64, () => fs.readFile('file', () => {
      say('exiting');
      times(64, () => fs.stat('file', () => say('too late')));
      process.exit(3);
    }));
  },

  async phases() {
    makeFile('file', 4096);
    for (const name of times(10, () => ['stat', 'readFile']).flat()) {
      const order = [];
      await new Promise((resolve) => {
        const note = (what) => () => order.push(what) === 7 && resolve();
        fs[name]('file', () => {
          note('callback')();
          setTimeout(note('timeout'));
          setImmediate(note('immediate'));
          Promise.resolve().then(note('promise'));
          process.nextTick(note('tick'));
          // The timer is due by the time that this callback returns.
          Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
        });
        note('returned')();
        process.nextTick(note('earlier-tick'));
      });
      say(...order);
    }
  },

  // This would never end if a chain of calls could keep the loop from its other phases.
  fairness() {
    let fired = 0;
    const fd = fs.openSync('.');
    const again = () => fs.fstat(fd, () => (fired < 2 ? again() : say('both fired')));
    fs.fstat(fd, () => {
      setTimeout(() => fired++, 5);
      setImmediate(() => fired++);
      again();
    });
  },
};

if (isMainThread) {
  process.on('exit', (status) => say('exit', status));
  Promise.resolve(scenarios[process.argv[2]]()).then(() => say('finished'));
} else {
  inWorker[workerData]();
}
