// SHARDLET_RESP_CASES and SHARDLET_FUZZ_SEED make a longer or a different run.
import Parser from 'redis-parser';
import { describe, expect, test } from 'vitest';
import { bufferOf } from '../../src/common/bytes.js';
import { splitInline } from '../../src/resp/inline.js';
import type { Input } from '../../src/resp/input.js';
import { ReplyReader } from '../../src/resp/replies.js';
import { ProtocolError, RequestReader } from '../../src/resp/requests.js';
import { Random } from '../support/differential/random.js';
import { encode } from '../support/wire.js';

const CASES = Number(process.env.SHARDLET_RESP_CASES ?? 400);
const SEED = Number(process.env.SHARDLET_FUZZ_SEED ?? 1);

const ALL_BYTES = String.fromCharCode(...Array(256).keys());
const SYNTAX = '\r\n\r\n*$$-+:0119 \t\v"\'\\xa\0\xff';

function property(name: string, check: (random: Random) => void): void {
  test(name, { timeout: 60_000 + 20 * CASES }, ({ onTestFailed }) => {
    let index = 0;
    onTestFailed(() => console.error(`case ${index} of seed ${SEED}`));
    for (const random = new Random(SEED); index < CASES; index++) check(random);
  });
}

function wordOf(random: Random): string {
  return random.text(random.below(random.pick([2, 12, 12, 130])), random.pick([ALL_BYTES, SYNTAX, 'abc']));
}

function commandsOf(random: Random): string[][] {
  return random.several(5, () => random.several(random.pick([3, 14]), () => wordOf(random)));
}

/** A word as someone might type it. */
function typed(random: Random, word: string): string {
  if (/^[^\s"'\0]+$/.test(word) && random.chance(0.5)) return word;
  if (!/[\n\0]|\\$/.test(word) && random.chance(0.5)) return `'${word.replaceAll("'", "\\'")}'`;
  const escaped = [...word].map((character) => {
    const named = '"\\nrtba'['"\\\n\r\t\b\x07'.indexOf(character)];
    const hex = `\\x${bufferOf(character).toString('hex')}`;
    return character === '\0' || random.chance(0.2) ? hex : named ? `\\${named}` : character;
  });
  return `"${escaped.join('')}"`;
}

function lineOf(random: Random, words: string[]): string {
  return words.map((word) => random.pick([' ', '\t', '   ']) + typed(random, word)).join('');
}

function replyOf(random: Random, protocol: 2 | 3, depth = 0): string {
  const counted = (marker: string, text: string) => `${marker}${text.length}\r\n${text}\r\n`;
  const aggregate = (marker: string, each = 1) => {
    const size = random.below(depth === 0 ? 12 : 3);
    const elements = Array.from({ length: size * each }, () => replyOf(random, protocol, depth + 1));
    return `${marker}${size}\r\n${elements.join('')}`;
  };
  const resp2 = [
    () => `${random.pick(['+', '-'])}${wordOf(random).replace(/[\r\n]/g, '')}\r\n`,
    () => `:${random.pick([0, -1, random.below(1e9), '9223372036854775807', '-9223372036854775808'])}\r\n`,
    () => random.pick(['$-1\r\n', '*-1\r\n']),
    () => counted('$', wordOf(random)),
    () => aggregate('*'),
  ];
  const resp3 = [
    () => `${random.pick(['_', '#t', '#f', ',-1.5e300', ',inf', ',nan', `(${'7'.repeat(40)}`])}\r\n`,
    () => counted('=', `txt:${wordOf(random)}`),
    () => counted('!', wordOf(random)),
    () => aggregate(depth === 0 ? random.pick(['~', '>']) : '~'),
    () => aggregate('%', 2),
    () => aggregate('|', 2) + replyOf(random, protocol, depth + 1),
  ];
  return random.pick(depth > 4 ? resp2.slice(0, -1) : protocol === 2 ? resp2 : [...resp2, ...resp3])();
}

function damaged(random: Random, stream: string): string {
  const at = random.below(stream.length);
  const insert = random.pick(['', wordOf(random), '-', '0', '9'.repeat(random.below(25)), '\r', '\n']);
  const result = stream.slice(0, at) + insert + stream.slice(at + random.below(4));
  return random.chance(0.5) ? damaged(random, result) : result;
}

/** Whole, byte by byte, and in random chunks. */
function deliveries(random: Random, stream: string): string[][] {
  const cuts = [0, ...random.several(12, () => random.below(stream.length))].sort((a, b) => a - b);
  return [[stream], [...stream], cuts.map((cut, index) => stream.slice(cut, cuts[index + 1]))];
}

function parsed(stream: string): unknown[] {
  const values: unknown[] = [];
  const keep = (value: unknown) => void values.push(value);
  new Parser({ returnReply: keep, returnError: keep, returnBuffers: true }).execute(bufferOf(stream));
  return values;
}

function parsedRequests(stream: string): string[][] {
  return (parsed(stream) as Buffer[][]).map((words) => words.map((word) => word.toString('latin1')));
}

/** Frames are looked at only at the end, because one that is kept must outlast later reads. */
function readRequests(chunks: string[], limits: Partial<RequestReader> = {}) {
  const reader = Object.assign(new RequestReader(), limits);
  const frames = [];
  let problem: string | undefined;
  try {
    for (const chunk of chunks) {
      reader.input.append(bufferOf(chunk));
      while (reader.next()) frames.push(reader.frame.keep());
      reader.trim();
    }
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    problem = error.message;
  }
  const commands = frames.map((frame) => frame.slices().map((word) => word.toString('latin1')));
  return { commands, forwarded: frames.map((frame) => frame.bytes.toString('latin1')).join(''), problem };
}

function readReplies(chunks: string[]): string[] {
  const reader = new ReplyReader();
  const { input } = reader;
  const replies: Buffer[] = [];
  for (const chunk of chunks) {
    input.append(bufferOf(chunk));
    for (let { start } = input; reader.skip(); start = input.start)
      replies.push(input.buffer.subarray(start, input.start));
    input.trim();
  }
  return replies.map((reply) => reply.toString('latin1'));
}

test('large requests that are read in place come out as they were sent', () => {
  const random = new Random(SEED);
  const commands = [1, 130_000, 5, 1_000_000, 300_000].map((size) => [
    'MSET',
    ...[size, 3, size].map((length) =>
      random
        .text(97, ALL_BYTES)
        .repeat(1 + length / 97)
        .slice(0, length),
    ),
  ]);
  const stream = bufferOf(commands.map(encode).join(''));
  for (const most of [20, 70_000, 256 * 1024]) {
    const reader = new RequestReader();
    const frames = [];
    let inPlace = 0;
    for (let at = 0; at < stream.length; ) {
      const room = reader.input.room();
      const place = room ?? Buffer.alloc(most);
      const length = stream.copy(place, 0, at, at + 1 + random.below(room ? 200_000 : most));
      reader.input.append(place.subarray(0, length));
      at += length;
      if (room) inPlace += length;
      while (reader.next()) frames.push(reader.frame.keep());
      reader.trim();
    }
    expect(frames.map((frame) => frame.slices().map((word) => word.toString('latin1')))).toEqual(commands);
    expect(inPlace).toBeGreaterThan(stream.length / 2);
  }
});

describe('requests', () => {
  property('arrays are read as redis-parser reads them', (random) => {
    const stream = commandsOf(random).map(encode).join('');
    for (const chunks of deliveries(random, stream))
      expect(readRequests(chunks)).toEqual({ commands: parsedRequests(stream), forwarded: stream });
  });

  property('inline commands become arrays, and empty requests vanish', (random) => {
    const commands = commandsOf(random);
    const requests = commands.map(
      (words) =>
        random.pick(['', '', '\r\n', ' \n', '*0\r\n', '*-1\r\n']) +
        (random.chance(0.3) ? encode(words) : lineOf(random, words) + random.pick(['\n', '\r\n'])),
    );
    for (const chunks of deliveries(random, requests.join('')))
      expect(readRequests(chunks)).toEqual({ commands, forwarded: commands.map(encode).join('') });
  });

  property('garbage waits or is a protocol error, and only well-formed frames go on', (random) => {
    const stream = damaged(random, commandsOf(random).map(encode).join(''));
    const limits = { authenticated: random.chance(0.8), mostBulkBytes: random.pick([100, 2 ** 29]) };
    const [whole, ...others] = deliveries(random, stream).map((chunks) => readRequests(chunks, limits));
    expect(others).toEqual([whole, whole]);
    expect(whole.forwarded).toBe(whole.commands.map(encode).join(''));
  });

  const endless = '1'.repeat(65_537);
  test.each([
    ['invalid multibulk length', '*2147483648\r\n', {}],
    ['invalid multibulk length', '*01\r\n', {}],
    ['invalid bulk length', '*1\r\n$-1\r\n', {}],
    ['invalid bulk length', '*1\r\n$101\r\n', { mostBulkBytes: 100 }],
    ["expected '$', got ':'", '*1\r\n:1\r\n', {}],
    ['unauthenticated multibulk length', '*11\r\n', { authenticated: false }],
    ['unauthenticated bulk length', '*1\r\n$16385\r\n', { authenticated: false }],
    ['too big mbulk count string', `*${endless}`, {}],
    ['too big bulk count string', `*1\r\n$${endless}`, {}],
    ['too big inline request', endless, {}],
    ['unbalanced quotes in request', 'GET "a\r\n', {}],
  ])('case %# is refused: %s', (problem, stream, limits) => {
    expect(readRequests([`PING\r\n${stream}`], limits)).toMatchObject({
      commands: [['PING']],
      problem: `ERR Protocol error: ${problem}`,
    });
  });

  test('a length that is only claimed takes little memory', () => {
    const reader = new RequestReader();
    for (const chunk of ['*2147483647\r\n', '$500000000\r\n', 'abc']) {
      reader.input.append(bufferOf(chunk));
      expect(reader.next()).toBe(false);
    }
    expect(reader.input.buffer.length + reader.frame.bounds.length).toBeLessThan(1000);
  });
});

describe('inline words', () => {
  property('typed words come back', (random) => {
    for (const words of commandsOf(random)) expect(splitInline(lineOf(random, words))).toEqual(words);
  });

  property('garbage is refused only for its quotes, and any words survive a round trip', (random) => {
    const line = random.text(random.below(16), SYNTAX);
    const words = splitInline(line);
    if (words) expect(splitInline(lineOf(random, words))).toEqual(words);
    else expect(line).toMatch(/["']/);
  });

  test.each(['"a"b', "'a'b", '"a', "'a", '"a\\"', "'a\\'"])('%s is unbalanced', (line) => {
    expect(splitInline(line)).toBeUndefined();
  });

  test('the longest quoted word fits the stack', () => {
    expect(splitInline(`"${'a\\n'.repeat(43_000)}"`)).toEqual(['a\n'.repeat(43_000)]);
    expect(splitInline(`'${'a'.repeat(131_000)}`)).toBeUndefined();
  });
});

describe('replies', () => {
  property('RESP2 replies end where redis-parser ends them', (random) => {
    const stream = random.several(6, () => replyOf(random, 2)).join('');
    const expected = parsed(stream).map((value) => [value]);
    for (const chunks of deliveries(random, stream)) {
      const replies = readReplies(chunks);
      expect(replies.map(parsed)).toEqual(expected);
      expect(replies.join('')).toBe(stream);
    }
  });

  property('RESP3 replies end where they were made to, and a cut one waits', (random) => {
    const replies = random.several(6, () => replyOf(random, 3));
    const last = replyOf(random, 3);
    const stream = replies.join('') + last.slice(0, random.below(last.length));
    for (const chunks of deliveries(random, stream)) expect(readReplies(chunks)).toEqual(replies);
  });

  property('garbage never makes the reader throw, or lose or invent a byte', (random) => {
    const stream = damaged(random, random.several(6, () => replyOf(random, 3)).join(''));
    for (const chunks of deliveries(random, stream)) {
      const passed = readReplies(chunks).join('');
      expect(passed).toBe(stream.slice(0, passed.length));
    }
  });
});

describe('a frame of very many words, in small chunks, takes linear work', () => {
  const stream = bufferOf(encode(Array(20_000).fill('word')));
  let work = 0;

  /** Counts each access. */
  function metered<T extends object>(items: T): T {
    return new Proxy(items, {
      get(target, name) {
        work++;
        const found = Reflect.get(target, name);
        return typeof found === 'function' ? found.bind(target) : found;
      },
      set: (target, name, value) => ++work > 0 && Reflect.set(target, name, value),
    });
  }

  /** Bytes looked at and bytes allocated, for each byte of the stream. */
  function workPerByte(input: Input, read: () => boolean): number {
    let [meter, real, frames] = [input.buffer, input.buffer, 0];
    work = 0;
    for (let at = 0; at < stream.length; at += 97) {
      input.append(stream.subarray(at, at + 97));
      if (input.buffer !== real) {
        [meter, real] = [metered(input.buffer), input.buffer];
        work += real.length;
      }
      input.buffer = meter;
      if (read()) frames++;
      input.buffer = real;
    }
    expect(frames).toBe(1);
    return work / stream.length;
  }

  test('as a request', () => {
    const reader = new RequestReader();
    reader.frame.bounds = metered([]);
    expect(workPerByte(reader.input, () => reader.next())).toBeLessThan(10);
  });

  test('as a reply', () => {
    const reader = new ReplyReader();
    expect(workPerByte(reader.input, () => reader.skip())).toBeLessThan(10);
  });
});
