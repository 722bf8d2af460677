import { isDeepStrictEqual } from 'node:util';
import {
  type Argument,
  type Command,
  connect,
  encode,
  plain,
  type Reply,
  type Value,
  type WireClient,
} from '../wire.js';
import { differences, Journal } from './journal.js';
import { agrees, canonical, type Exchange, isScanPage, items, nameOf, scanned } from './replies.js';

const REPLY_TIMEOUT_MS = 45_000;
const MAX_SCAN_PAGES = 100_000;

/** Removes what the proxy popped, and answers with it if SPOP could have. ARGV: count, then the members. */
const MIRROR_POP = `
local due = math.min(tonumber(ARGV[1]), redis.call('SCARD', KEYS[1]))
local popped = {unpack(ARGV, 2)}
if #popped ~= due or redis.call('SREM', KEYS[1], unpack(popped)) ~= due then
  return redis.error_reply('SPOP should have taken ' .. due .. ' distinct members of the set')
end
return popped`;

const READS: Record<string, (key: string) => Command> = {
  string: (key) => ['GET', key],
  hash: (key) => ['HGETALL', key],
  set: (key) => ['SMEMBERS', key],
  list: (key) => ['LRANGE', key, 0, -1],
  zset: (key) => ['ZRANGE', key, 0, -1, 'WITHSCORES'],
  stream: (key) => ['XRANGE', key, '-', '+'],
};

/** Each command's own reply: for a command that a transaction ran, its element of the reply to EXEC. */
export function outcomes(commands: Command[], replies: Reply[]): Reply[] {
  const results = [...replies];
  let queued: number[] = [];
  commands.forEach((command, at) => {
    const reply = replies[at];
    const name = nameOf(command);
    if (reply.type === '+' && reply.value === 'QUEUED') queued.push(at);
    if (name === 'EXEC' && Array.isArray(reply.value) && reply.value.length === queued.length) {
      for (const [index, position] of queued.entries()) results[position] = reply.value[index];
      results[at] = { type: reply.type, value: `${queued.length} replies` };
    }
    if (['EXEC', 'DISCARD', 'RESET'].includes(name)) queued = [];
  });
  return results;
}

function mirrored(command: Command, actual: Reply): Command {
  if (nameOf(command) !== 'SPOP') return command;
  const popped = actual.type === '$' && actual.value !== null ? [actual] : items(actual);
  if (popped.length === 0) return command;
  return ['EVAL', MIRROR_POP, 1, command[1], command[2] ?? 1, ...popped.map(({ value }) => String(value))];
}

export interface TwinOptions {
  protocol?: 2 | 3;
  /** False sends the proxy one command at a time. */
  pipelined?: boolean;
  journal?: Journal;
  name?: string;
}

/** A connection to a proxy and one to the oracle, which get the same commands and must answer alike. */
export class Twin {
  private constructor(
    readonly subject: WireClient,
    readonly oracle: WireClient,
    private readonly options: TwinOptions & { journal: Journal; name: string },
  ) {}

  static async connect(proxyPort: number, oraclePort: number, options: TwinOptions = {}): Promise<Twin> {
    const { protocol = 2, pipelined = true, journal = new Journal(), name = 'proxy' } = options;
    const [subject, oracle] = await Promise.all([
      connect(proxyPort, protocol),
      connect(oraclePort, protocol),
    ]);
    return new Twin(subject, oracle, { ...options, protocol, pipelined, journal, name });
  }

  /** Throws at the first difference. Returns the proxy's replies. A transaction must not span calls. */
  async check(...commands: Command[]): Promise<Value[]> {
    return (await this.exchange(commands)).map(plain);
  }

  /** As `check`, but the oracle may get other commands with the same effect. */
  async exchange(commands: Command[], forOracle = commands): Promise<Reply[]> {
    const { journal, name } = this.options;
    const replies = await this.ask(commands);
    const actual = outcomes(commands, replies);
    const sent = forOracle.map((command, at) => mirrored(command, actual[at]));
    const expected = outcomes(commands, await this.oracle.pipeline(sent));
    const exchanges = commands.map((command, at): Exchange => {
      const reply = sent[at] === forOracle[at] ? expected[at] : this.asPopReply(command, expected[at]);
      return { command, actual: actual[at], expected: reply, isQueued: replies[at].value === 'QUEUED' };
    });
    for (const [at, exchange] of exchanges.entries()) {
      if (!agrees(exchange, exchanges[at + 1])) throw journal.mismatch(name, exchange);
      journal.record(name, exchange);
    }
    return replies;
  }

  private asPopReply(command: Command, reply: Reply): Reply {
    if (reply.type !== '*') return reply;
    return command.length === 2
      ? items(reply)[0]
      : { ...reply, type: this.options.protocol === 3 ? '~' : '*' };
  }

  private async ask(commands: Command[]): Promise<Reply[]> {
    const { subject, options } = this;
    const replies: Reply[] = [];
    const timer = setTimeout(() => subject.socket.destroy(new Error('timed out')), REPLY_TIMEOUT_MS);
    try {
      if (options.pipelined) subject.writeRaw(commands.map(encode).join(''));
      for (const command of commands)
        replies.push(await (options.pipelined ? subject.read() : subject.send(...command)));
      return replies;
    } catch (error) {
      throw options.journal.failure(options.name, commands[replies.length], `no reply: ${error}`);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Follows a cursor to its end on both sides and compares what was seen. `start` is e.g. HSCAN and a key. */
  async checkScan(start: Command, options: Argument[] = []): Promise<void> {
    const command = [...start, 0, ...options];
    const walk = async (client: WireClient): Promise<string[]> => {
      const pages: Reply[] = [];
      for (let cursor = '0'; pages.length < MAX_SCAN_PAGES; ) {
        const page = await client.send(...start, cursor, ...options);
        if (!isScanPage(page)) return [canonical(page)];
        pages.push(page);
        cursor = String(items(page)[0].value);
        if (cursor === '0') return scanned(command, pages);
      }
      return ['a cursor that never ends'];
    };
    const [actual, expected] = await Promise.all([walk(this.subject), walk(this.oracle)]);
    if (!isDeepStrictEqual(actual, expected)) {
      throw this.options.journal.failure(this.options.name, command, differences(actual, expected));
    }
  }

  /** Restores each side's DUMP of `source` on the other side, and compares the results. */
  async checkDump(source: string, destination: string, options: Argument[]): Promise<void> {
    const [ours] = await this.check(['DUMP', source]);
    if (ours === null) return;
    const restore = (payload: Value) => [['RESTORE', destination, 0, String(payload), ...options]];
    await this.exchange(restore(await this.oracle.call('DUMP', source)), restore(ours));
    await this.checkKeys([source, destination]);
  }

  /** Compares the type, expiry and content of keys. */
  async checkKeys(keys: string[]): Promise<void> {
    const types = await this.exchange(keys.map((key) => ['TYPE', key]));
    const reads = keys.map((key, at) => (READS[String(types[at].value)] ?? READS.string)(key));
    await this.exchange([...keys.map((key) => ['PEXPIRETIME', key]), ...reads]);
  }

  /** Compares everything in the selected database. */
  async checkDatabase(): Promise<void> {
    await this.checkLiveKeys();
    await this.check(['DBSIZE']);
  }

  /** As `checkDatabase` without DBSIZE, which may count expired keys until they are swept. */
  async checkLiveKeys(): Promise<void> {
    const [keys] = await this.check(['KEYS', '*']);
    await this.checkScan(['SCAN'], ['COUNT', 500]);
    // These are reads that unpack nothing, so they go in one piece.
    await new Twin(this.subject, this.oracle, {
      ...this.options,
      pipelined: true,
    }).checkKeys(keys as string[]);
  }

  close(): void {
    this.subject.close();
    this.oracle.close();
  }
}
