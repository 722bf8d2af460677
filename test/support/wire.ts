// A raw RESP2 and RESP3 client that shares no code with the proxy. Strings are latin1: a character is a byte.
import { once } from 'node:events';
import { createConnection, type Socket } from 'node:net';

export type Argument = string | number | bigint;
export type Command = Argument[];

/** `type` is the RESP type byte. Numbers stay text, and a map is its keys and values in turn. */
export interface Reply {
  type: string;
  value: string | Reply[] | null;
}

export type Value = string | number | bigint | null | Value[];

export function encode(command: Command): string {
  const parts = command.map(String).map((part) => `$${part.length}\r\n${part}\r\n`);
  return `*${command.length}\r\n${parts.join('')}`;
}

export function isError(reply: Reply): boolean {
  return reply.type === '-' || reply.type === '!';
}

/** A reply without its types. An error becomes its text after a minus sign, as in "-ERR syntax error". */
export function plain(reply: Reply): Value {
  const { type, value } = reply;
  if (value === null) return null;
  if (Array.isArray(value)) return value.map(plain);
  if (type === ':') return Number.isSafeInteger(Number(value)) ? Number(value) : BigInt(value);
  return isError(reply) ? `-${value}` : value;
}

/** Parses replies for ever, and yields whenever it needs more bytes. */
function* decoder(emit: (reply: Reply) => void): Generator<void, never, string> {
  let input = '';
  let at = 0;

  function* more(): Generator<void, void, string> {
    input = input.slice(at) + (yield);
    at = 0;
  }

  function* next(): Generator<void, Reply, string> {
    while (!input.includes('\r\n', at)) yield* more();
    const type = input.charAt(at);
    const line = input.slice(at + 1, input.indexOf('\r\n', at));
    at += line.length + 3;
    if ('+-:,#('.includes(type)) return { type, value: line };
    if (type === '_' || line === '-1') return { type, value: null };
    const length = /^\d+$/.test(line) ? Number(line) : Number.NaN;
    if ('$=!'.includes(type) && length >= 0) {
      while (input.length < at + length + 2) yield* more();
      const value = input.slice(at, at + length);
      at += length + 2;
      if (input.startsWith('\r\n', at - 2)) return { type, value };
    } else if ('*~>%'.includes(type) && length >= 0) {
      const value: Reply[] = [];
      while (value.length < (type === '%' ? 2 * length : length)) value.push(yield* next());
      return { type, value };
    }
    throw new Error(`malformed reply at ${JSON.stringify(type + line.slice(0, 80))}`);
  }

  for (;;) emit(yield* next());
}

export class WireClient {
  readonly closed: Promise<void>;
  private readonly unread: Reply[] = [];
  private readonly readers: { resolve(reply: Reply): void; reject(error: Error): void }[] = [];
  private failure?: Error;

  constructor(readonly socket: Socket) {
    const parser = decoder((reply) => {
      const reader = this.readers.shift();
      if (reader) reader.resolve(reply);
      else this.unread.push(reply);
    });
    parser.next();
    socket.on('data', (chunk: Buffer) => {
      try {
        parser.next(chunk.toString('latin1'));
      } catch (error) {
        socket.destroy(error as Error);
      }
    });
    socket.on('error', (error) => {
      this.failure = error;
    });
    this.closed = new Promise((resolve) => {
      socket.once('close', () => {
        this.failure ??= new Error('connection closed');
        for (const reader of this.readers.splice(0)) reader.reject(this.failure);
        resolve();
      });
    });
  }

  writeRaw(bytes: string): void {
    this.socket.write(bytes, 'latin1');
  }

  /** Sends commands in one write, without reading. */
  write(...commands: Command[]): void {
    this.writeRaw(commands.map(encode).join(''));
  }

  /** The next reply or pushed message. Rejects if the connection closes first. */
  read(): Promise<Reply> {
    const reply = this.unread.shift();
    if (reply) return Promise.resolve(reply);
    if (this.failure) return Promise.reject(this.failure);
    return new Promise((resolve, reject) => this.readers.push({ resolve, reject }));
  }

  readMany(count: number): Promise<Reply[]> {
    return Promise.all(Array.from({ length: count }, () => this.read()));
  }

  /** One command and its typed reply. */
  send(...command: Command): Promise<Reply> {
    this.write(command);
    return this.read();
  }

  /** Many commands in one write, and their typed replies. */
  pipeline(commands: Command[]): Promise<Reply[]> {
    this.writeRaw(commands.map(encode).join(''));
    return this.readMany(commands.length);
  }

  /** One command and its `plain` reply. An error reply is returned, not thrown. */
  async call<T = Value>(...command: Command): Promise<T> {
    return plain(await this.send(...command)) as T;
  }

  /** Many commands in one write, and their `plain` replies. */
  async callAll<T = Value>(commands: Command[]): Promise<T[]> {
    return (await this.pipeline(commands)).map(plain) as T[];
  }

  close(): void {
    this.socket.destroy();
  }
}

/** Connects to a loopback port or to the path of a Unix socket. */
export async function connect(target: number | string, protocol: 2 | 3 = 2): Promise<WireClient> {
  const socket = createConnection(
    typeof target === 'number' ? { host: '127.0.0.1', port: target, noDelay: true } : { path: target },
  );
  await once(socket, 'connect');
  const client = new WireClient(socket);
  if (protocol === 3) {
    const hello = await client.send('HELLO', 3);
    if (isError(hello)) throw new Error(`HELLO 3 failed: ${hello.value}`);
  }
  return client;
}
