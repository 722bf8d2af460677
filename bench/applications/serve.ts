// How far `shardlet serve` gets by itself, with no command run.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Failure } from '../../src/common/failure.js';
import { HOST } from '../../test/support/servers.js';
import { type Command, type Exchange, encode, generate, stream } from '../support/connection.js';
import { random, zipf } from '../support/data.js';
import { atMost, megabytes, type Row } from '../support/report.js';
import { dataMemory, startSingle, throughShardlet } from '../support/upstream.js';
import { type KeyFamily, keyCount, patternsOf, readOf, writeOf, writesOf } from './family.js';
import { onNew, pipe, readBack } from './measure.js';

/** Data counts as packed once it is this near to what `compact` makes of it. */
const TARGET = { seconds: 60, timesCompacted: 1.25 };
const POLL_MS = 100;
const REQUESTS_A_POLL = 200;

interface Scenario {
  /** The data is in Redis before the proxy starts. */
  existing?: boolean;
  /** Its keys are written once, and must be packed within the minute. */
  isTarget?: boolean;
  redisArgs?: string[];
  /** What a client sends that then stays connected and listens. */
  listener?: Command[];
  traffic?: boolean;
}

export const SCENARIOS: Record<string, Scenario> = {
  'serve-loaded': { isTarget: true },
  'serve-existing': { existing: true },
  'serve-traffic': { traffic: true },
  'serve-events': {
    redisArgs: ['--notify-keyspace-events', 'KEA'],
    listener: [['PSUBSCRIBE', '__keyevent@0__:*']],
  },
  'serve-tracking': {
    listener: [
      ['HELLO', '3'],
      ['CLIENT', 'TRACKING', 'ON', 'BCAST'],
    ],
  },
};

async function listen(port: number, commands: Command[]): Promise<Socket> {
  const socket = connect(port, HOST);
  for (const command of commands) {
    socket.write(encode([command]));
    const reply = String(await once(socket, 'data'));
    if (reply.startsWith('-')) throw new Failure(`${command.join(' ')}: ${reply}`);
  }
  return socket.resume();
}

/** Zipf over all keys. One request in five writes a key again, unless that would lengthen a list. */
function skewedTraffic(families: KeyFamily[]): (request: number) => Exchange {
  const keys = families
    .flatMap((family) => family.rows.map((_, index) => ({ family, index })))
    .map((key, place) => ({ ...key, order: random(place) }))
    .sort((a, b) => a.order - b.order);
  const rankOf = zipf(keyCount(families));
  return (request) => {
    const { family, index } = keys[rankOf(request)];
    return request % 5 === 0 && family.type !== 'list' ? [writeOf(family, index)] : readOf(family, index);
  };
}

/** The minute starts at the end of the load. With traffic it runs to its end; otherwise until the target is met. */
export function measureServe(name: string, families: KeyFamily[], compacted: number): Promise<Row> {
  const { existing, isTarget, redisArgs, listener = [], traffic } = SCENARIOS[name];
  const request = traffic && skewedTraffic(families);
  return onNew(startSingle(redisArgs), async (redis) => {
    const empty = await dataMemory(redis);
    if (existing) await pipe(redis, families);
    return throughShardlet(redis, patternsOf(families), async (port) => {
      const socket = await listen(port, listener);
      if (!existing) await stream(port, writesOf(families));
      const [start, loaded] = [performance.now(), (await dataMemory(redis)) - empty];
      let [bytes, seconds, sent] = [loaded, 0, 0];
      while (seconds < TARGET.seconds && (traffic || bytes > compacted * TARGET.timesCompacted)) {
        const requests = request ? generate(REQUESTS_A_POLL, () => request(sent++)) : [];
        await Promise.all([sleep(POLL_MS), request && stream(port, requests)]);
        bytes = (await dataMemory(redis)) - empty;
        seconds = (performance.now() - start) / 1000;
      }
      if (socket.destroyed) throw new Failure(`${name}: the listening client was disconnected`);
      socket.destroy();
      await readBack(port, families);
      return {
        Case: name,
        'After the load': megabytes(loaded),
        'Seconds later': seconds.toFixed(0),
        Then: megabytes(bytes),
        'Against compacted': atMost(bytes / compacted, isTarget ? TARGET.timesCompacted : undefined),
      };
    });
  });
}
