// Load that redis-benchmark cannot send: several commands an operation, skewed keys, or each key once.
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { type Command, encode } from './connection.js';
import type { Job } from './load.js';
import { countingConnection } from './reply-counter.js';

/** Operations that are encoded beforehand, since the load shares its core with Redis. */
export interface Trace {
  frames: Buffer;
  /** Where each operation starts in `frames`, and where the last one ends. */
  offsets: number[];
  commandsEach: number;
}

export function traceOf(operations: Iterable<Command[]>): Trace {
  const parts: Buffer[] = [];
  const offsets = [0];
  let commandsEach = 0;
  for (const commands of operations) {
    const part = encode(commands);
    offsets.push(offsets[parts.length] + part.length);
    parts.push(part);
    commandsEach = commands.length;
  }
  return { frames: Buffer.concat(parts), offsets, commandsEach };
}

/** As in redis-benchmark, a connection sends `depth` operations and waits for all of them. The trace loops. */
export function replay(
  port: number,
  { frames, offsets, commandsEach }: Trace,
  connections: number,
  depth: number,
): Job {
  const length = offsets.length - 1;
  let next = 0;
  return async (wanted) => {
    const operations = Math.max(Math.ceil(wanted), connections * depth);
    const latencies: number[] = [];
    let unsent = operations;

    function open(): { socket: Socket; send(): void } {
      let [sentAt, awaited] = [0, 0];
      const socket = countingConnection(port, (replies) => {
        if (replies < awaited) return;
        latencies.push(performance.now() - sentAt);
        send();
      });
      function send(): void {
        const count = Math.min(depth, unsent, length - next);
        if (count === 0) return void socket.destroy();
        awaited += count * commandsEach;
        sentAt = performance.now();
        socket.write(frames.subarray(offsets[next], offsets[next + count]));
        unsent -= count;
        next = (next + count) % length;
      }
      return { socket, send };
    }

    const clients = Array.from({ length: connections }, open);
    await Promise.all(clients.map(({ socket }) => once(socket, 'connect')));
    const start = performance.now();
    for (const { send } of clients) send();
    await Promise.all(clients.map(({ socket }) => once(socket, 'close')));
    const seconds = (performance.now() - start) / 1000;
    latencies.sort((a, b) => a - b);
    const [p50, p99] = [0.5, 0.99].map((share) => latencies[Math.floor(latencies.length * share)]);
    return { operations, seconds, p50, p99 };
  };
}
