import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import RedisParser from 'redis-parser';
import type { Bytes } from '../../src/common/bytes.js';
import { Failure } from '../../src/common/failure.js';
import { HOST } from '../../test/support/servers.js';

const BATCH_BYTES = 64 * 1024;
const BATCHES_IN_FLIGHT = 3;
const MAX_FRAMING_BYTES = 16;

export type Command = Bytes[];
export type Reply = Bytes | number | null | Reply[];

/** A command and the reply that it must get, once `normalized`. Without one, anything but an error will do. */
export type Exchange = [command: Command, expected?: Reply, normalized?: (reply: Reply) => Reply];

/** For a reply whose items come in no fixed order. */
export function sorted(reply: Reply): Reply {
  return Array.isArray(reply) ? reply.toSorted() : reply;
}

interface Waiter {
  count: number;
  replies: Reply[];
  resolve(replies: Reply[]): void;
  reject(error: Error): void;
}

/** Writes bytes one by one: joining millions of short strings kept the garbage collector busy. */
export function encode(commands: Command[]): Buffer {
  const frames = Buffer.allocUnsafe(commands.reduce((sum, command) => sum + mostBytesOf(command), 0));
  let end = 0;
  const line = (marker: Bytes, text: Bytes): void => {
    if (marker) frames[end++] = marker.charCodeAt(0);
    for (let at = 0; at < text.length; at++) frames[end++] = text.charCodeAt(at);
    frames[end++] = 13;
    frames[end++] = 10;
  };
  for (const command of commands) {
    line('*', String(command.length));
    for (const argument of command) {
      line('$', String(argument.length));
      line('', argument);
    }
  }
  return frames.subarray(0, end);
}

function mostBytesOf(command: Command): number {
  return command.reduce((sum, argument) => sum + argument.length + MAX_FRAMING_BYTES, MAX_FRAMING_BYTES);
}

function toReply(parsed: unknown): Reply {
  if (Buffer.isBuffer(parsed)) return parsed.toString('latin1');
  if (parsed instanceof Error) throw new Failure(`Error reply: ${parsed.message}`);
  return Array.isArray(parsed) ? parsed.map(toReply) : (parsed as Reply);
}

/** A pipelining client that shares no code with the proxy. An error reply ends the connection. */
export class Connection {
  private readonly waiters: Waiter[] = [];

  private constructor(private readonly socket: Socket) {
    const parser = new RedisParser({
      returnBuffers: true,
      returnReply: (parsed) => this.receive(toReply(parsed)),
      returnError: toReply,
    });
    socket.on('data', (chunk: Buffer) => {
      try {
        parser.execute(chunk);
      } catch (error) {
        socket.destroy(error as Error);
      }
    });
    socket.on('error', (error) => this.fail(error));
    socket.on('close', () => this.fail(new Failure('The server closed the connection')));
  }

  /** Lends a connection to `work`, and closes it afterwards. */
  static async use<T>(port: number, work: (connection: Connection) => Promise<T>): Promise<T> {
    const socket = connect({ host: HOST, port, noDelay: true });
    await once(socket, 'connect');
    return work(new Connection(socket)).finally(() => socket.destroy());
  }

  async call<T extends Reply>(...command: Command): Promise<T> {
    return (await this.pipeline([command]))[0] as T;
  }

  async pipeline(commands: Command[]): Promise<Reply[]> {
    if (this.socket.destroyed) throw this.socket.errored ?? new Failure('The connection is closed');
    this.socket.write(encode(commands));
    return this.expect(commands.length);
  }

  /** Waits for replies that no command asked for, such as a subscriber's messages. */
  expect(count: number): Promise<Reply[]> {
    return new Promise((resolve, reject) => this.waiters.push({ count, replies: [], resolve, reject }));
  }

  /** Sends any number of commands in bounded memory, and fails at the first wrong reply. */
  async stream(exchanges: Iterable<Exchange>): Promise<void> {
    const inFlight: Promise<void>[] = [];
    let batch: Exchange[] = [];
    let bytes = 0;
    for (const exchange of exchanges) {
      batch.push(exchange);
      bytes += mostBytesOf(exchange[0]);
      if (bytes < BATCH_BYTES) continue;
      const checked = this.check(batch);
      // The failure is raised when this batch's turn comes.
      checked.catch(() => {});
      inFlight.push(checked);
      [batch, bytes] = [[], 0];
      if (inFlight.length === BATCHES_IN_FLIGHT) await inFlight.shift();
    }
    if (batch.length > 0) inFlight.push(this.check(batch));
    await Promise.all(inFlight);
  }

  private async check(batch: Exchange[]): Promise<void> {
    const replies = await this.pipeline(batch.map(([command]) => command));
    batch.forEach(([command, expected, normalized], index) => {
      const reply = normalized ? normalized(replies[index]) : replies[index];
      if (expected === undefined || reply === expected || isDeepStrictEqual(reply, expected)) return;
      const [sent, got, wanted] = [command, reply, expected].map((part) =>
        JSON.stringify(part).slice(0, 200),
      );
      throw new Failure(`Wrong reply to ${sent}: got ${got}, expected ${wanted}`);
    });
  }

  private receive(reply: Reply): void {
    const [waiter] = this.waiters;
    if (waiter.replies.push(reply) === waiter.count) this.waiters.shift()?.resolve(waiter.replies);
  }

  private fail(error: Error): void {
    for (const waiter of this.waiters.splice(0)) waiter.reject(error);
  }
}

/** One command on a connection of its own. */
export function ask<T extends Reply>(port: number, ...command: Command): Promise<T> {
  return Connection.use(port, (connection) => connection.call<T>(...command));
}

export function stream(port: number, exchanges: Iterable<Exchange>): Promise<void> {
  return Connection.use(port, (connection) => connection.stream(exchanges));
}

/** Sends the commands to both, and fails unless the replies have the same items. */
export async function assertSameReplies(reference: number, port: number, commands: Command[]): Promise<void> {
  if (commands.length === 0) return;
  const replies = await Connection.use(reference, (connection) => connection.pipeline(commands));
  await stream(
    port,
    commands.map((command, at) => [command, sorted(replies[at]), sorted]),
  );
}

export function* generate<T>(count: number, item: (index: number) => T): Generator<T> {
  for (let index = 0; index < count; index++) yield item(index);
}

/** The pages of a whole SCAN, HSCAN or SSCAN. */
export async function* scan(
  connection: Connection,
  command: Command,
  options: Command = ['COUNT', '1000'],
): AsyncGenerator<Bytes[]> {
  let cursor = '0';
  do {
    const reply = await connection.call<[Bytes, Bytes[]]>(...command, cursor, ...options);
    cursor = reply[0];
    yield reply[1];
  } while (cursor !== '0');
}
