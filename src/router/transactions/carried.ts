// Redis goes on with a transaction after a call of the engine has failed, as it does just after a direct FUNCTION FLUSH.
// So either the calls carry the other writes too, and all fail together, or each brings the engine's code with it.

import { standaloneFor } from '../../engine/bundle.js';
import type { Effect } from '../../format/names.js';
import type { Frame } from '../../resp/frame.js';
import { readerOf } from '../../resp/requests.js';
import { encodeCommand, type Protocol } from '../../resp/values.js';
import type { Rewritten } from '../../rewrite/batch.js';
import type { Command } from '../../rewrite/command.js';
import { digestOf } from '../../rewrite/scripts/program.js';
import { asIntegers, type Shaper } from '../../rewrite/shapes.js';
import { fitsLua } from '../routing/ways.js';

/** The body is sent again after this many commands, since newer servers keep only the last 500 scripts that came with EVAL. */
const MAX_COMMANDS_AFTER_BODY = 256;

/** Writes whose replies pass through Lua unchanged. */
const KEEP_REPLY = new Set(
  `set setex psetex setnx getset getdel getex mset msetnx append setrange setbit incrbyfloat del unlink rename renamenx
  expire pexpire expireat pexpireat persist hset hmset hsetnx hdel hincrbyfloat sadd srem smove lpush rpush lpushx
  rpushx linsert lset lrem ltrim lmove rpoplpush zrem zremrangebyscore zremrangebyrank zremrangebylex xadd xdel xack
  xtrim pfadd geoadd`.split(/\s+/),
);
/** lua/commands/natives.lua sends their larger results as text. */
const COUNTS = /^(incr|decr|incrby|decrby|hincrby)$/;

export function changesNothing({ name, flags }: Command): boolean {
  return flags.has('readonly') || /^(ping|echo|time|unwatch)$/.test(name);
}

/** Whether the engine can run a write on plain keys, and give the very reply that Redis would. */
export function mayCarry(frame: Frame, { name, calledAs }: Command, protocol: Protocol): boolean {
  if (name !== calledAs || !fitsLua(frame)) return false;
  if (name === 'lpop' || name === 'rpop') return frame.count === 2;
  // A score is a double in RESP3.
  if (name === 'zincrby') return protocol === 2;
  if (name === 'zadd') return protocol === 2 || !/incr/i.test(frame.bytes.toString('latin1'));
  return KEEP_REPLY.has(name) || COUNTS.test(name);
}

/** Such a write as a batch takes it, and what makes its reply. */
export function carried(frame: Frame, { name, engineName }: Command): [Rewritten, Shaper] {
  return [
    { engineName: Buffer.from(`=${engineName}`), rewrite: undefined },
    (COUNTS.test(name) && asIntegers(frame, 2)) || ((reply) => reply),
  ];
}

const scripts: Partial<Record<Effect, { body: Buffer; digest: string }>> = {};

/** Turns one transaction's calls of the library into scripts, which cannot go missing. */
export class Standalone {
  /** How many commands were queued when each script's body was last sent. */
  private sentAt: Partial<Record<Effect, number>> = {};

  /** Call when the transaction flushes the scripts. */
  forget(): void {
    this.sentAt = {};
  }

  /** `told` is what lua/entry/told.lua takes, and `at` the number of commands so far. */
  scriptFor(call: Buffer, effect: Effect, told: Buffer, at: number): Buffer {
    if (!scripts[effect]) {
      const body = Buffer.from(standaloneFor(effect), 'latin1');
      scripts[effect] = { body, digest: digestOf(body) };
    }
    const { body, digest } = scripts[effect];
    const isLoaded = at - (this.sentAt[effect] ?? -Infinity) < MAX_COMMANDS_AFTER_BODY;
    if (!isLoaded) this.sentAt[effect] = at;
    const reader = readerOf(call);
    reader.next();
    return encodeCommand([
      ...(isLoaded ? ['EVALSHA', digest] : ['EVAL', body]),
      ...reader.frame.slices(2),
      told,
    ]);
  }
}
