// Load that keeps to its timetable whether or not the server keeps up, as many independent users do.
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import type { Bytes } from '../../src/common/bytes.js';
import type { Command } from '../support/connection.js';
import { traceOf } from '../support/replay.js';
import { countingConnection } from '../support/reply-counter.js';

export const CONNECTIONS = 200;

export interface Request {
  /** From the start of the load. */
  dueMs: number;
  command: Command;
  /** Requests with the same number share a connection, and so keep their order. */
  client: number;
  isWrite: boolean;
}

/** Where a client connects. It knows the slots of a Cluster, if it talks to one directly. */
export interface Door {
  port: number;
  owns(key: Bytes): boolean;
}

export interface RunningLoad {
  /** Resolves when the load has run for so long. */
  reaches(ms: number): Promise<void>;
  /** For each request, the milliseconds from when it was due until its reply. */
  latencies: Promise<Float64Array>;
}

/** The one clock that both threads share. */
function nowMs(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** Node has no public way to share a socket with another thread. */
function descriptorOf(socket: Socket): number {
  return (socket as unknown as { _handle: { fd: number } })._handle.fd;
}

/** Connects, and returns the function that starts the load. The requests are in the order in which they are due. */
export async function prepareLoad(doors: Door[], requests: Request[]): Promise<() => RunningLoad> {
  const perDoor = Math.ceil(CONNECTIONS / doors.length);
  const lineOf = requests.map(
    ({ command, client }) => doors.findIndex(({ owns }) => owns(command[1])) * perDoor + (client % perDoor),
  );
  const lines = Array.from({ length: perDoor * doors.length }, (): number[] => []);
  for (const [index, line] of lineOf.entries()) lines[line].push(index);

  const dueMs = Float64Array.from(requests, (request) => request.dueMs);
  const latencies = new Float64Array(requests.length);
  let [startMs, unanswered] = [0, requests.length];
  let finish = (): void => {};
  const sockets = lines.map((indexes, line) => {
    let answered = 0;
    return countingConnection(doors[Math.floor(line / perDoor)].port, (replies) => {
      const elapsedMs = nowMs() - startMs;
      for (; answered < replies; answered++, unanswered--)
        latencies[indexes[answered]] = elapsedMs - dueMs[indexes[answered]];
      if (unanswered === 0) finish();
    });
  });
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));

  const { frames, offsets } = traceOf(requests.map(({ command }) => [command]));
  const descriptors = Int32Array.from(lineOf, (line) => descriptorOf(sockets[line]));
  const sender = new Worker(new URL('sender.mjs', import.meta.url), {
    workerData: { frames, offsets: Float64Array.from(offsets), dueMs, descriptors },
    execArgv: [],
  });
  await once(sender, 'message');

  return () => {
    const answered = new Promise<Float64Array>((resolve, reject) => {
      finish = () => resolve(latencies);
      for (const source of [sender, ...sockets]) source.once('error', reject);
    });
    startMs = nowMs();
    sender.postMessage(startMs);
    return {
      reaches: (ms) => sleep(Math.max(0, startMs + ms - nowMs())),
      latencies: answered.finally(async () => {
        await sender.terminate();
        for (const socket of sockets) socket.destroy();
      }),
    };
  };
}
