// SPDX-License-Identifier: GPL-2.0
//
// generate.js COUNT - make seeded programs, run each, and print "PROGRAM<tab>TRACE". It goes on until
// there are COUNT different ones, and each kind of node is in a third of that number.
//
// A program is a tree. A node is a letter for how it is queued (next-Tick, Microtask, Immediate,
// timeR, Close), then in brackets the nodes that its callback queues. Its trace is the order in
// which the callbacks ran, each named by its offset in the program.
//
// Left out is what Node.js does not define. Several close callbacks in one phase have no stated
// order, so only one is pending at a time. Whether a timer is due depends on the clock, so we wait
// until it is; and one that is set in the timers phase may or may not run in that same phase, so
// that happens only in programs with no later phase to race.
'use strict';

let state = 1;
function below(limit) {
	state = (Math.imul(state, 1103515245) + 12345) >>> 0;
	return (state >>> 8) % limit;
}

function children(rules, depth, inTimers, mayClose) {
	const count = depth > 1 ? below(4) : 2 + below(3);
	const closer = below(count || 1);
	let text = '';

	for (let i = 0; i < count && depth < 5 && rules.nodes-- > 0; i++) {
		const closes = mayClose && i === closer;
		const kinds = rules.timersOnly ? 'TMRR' : 'TMI' + (inTimers ? '' : 'R') + (closes ? 'CC' : '');
		const kind = kinds[below(kinds.length)];
		const phaseIsTimers = kind === 'R' || (inTimers && 'TM'.includes(kind));

		text += `${kind}(${children(rules, depth + 1, phaseIsTimers, closes)})`;
	}
	return text;
}

const queue = {
	T: (callback) => process.nextTick(callback),
	M: (callback) => queueMicrotask(callback),
	I: (callback) => setImmediate(callback),
	R: (callback) => setTimeout(callback, 1),
	C: (callback) => new MessageChannel().port1.on('close', callback).close(),
};

function run(program, done) {
	const total = program.split('(').length - 1;
	const trace = [];

	function start(at) {
		queue[program[at]](() => {
			let hasSetTimer = false;

			trace.push(at);
			for (let i = at + 2, depth = 0; depth >= 0; i++) {
				if (program[i] === '(') {
					depth++;
				} else if (program[i] === ')') {
					depth--;
				} else if (!depth) {
					hasSetTimer ||= program[i] === 'R';
					start(i);
				}
			}
			if (hasSetTimer)
				Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2.5);
			if (trace.length === total)
				setTimeout(done, 1, trace);
		});
	}
	start(0);
}

const wanted = Number(process.argv[2]);
const programs = new Set();

function isCovered() {
	const uses = (kind) => [...programs].filter((program) => program.includes(kind, 1)).length;

	return programs.size >= wanted && Object.keys(queue).every((kind) => uses(kind) >= wanted / 3);
}

function next() {
	const program = `I(${children({ nodes: 60, timersOnly: !below(5) }, 0, false, true)})`;

	run(program, (trace) => {
		console.log(`${program}\t${trace.join(' ')}`);
		programs.add(program);
		if (!isCovered())
			next();
	});
}

next();
