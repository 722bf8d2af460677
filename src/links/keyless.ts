// Commands that need no permit, because they touch no client's key. Link.tell() takes only what is made here.
import { encodeCommand, type Word } from '../resp/values.js';

declare const KEYLESS: unique symbol;

/** One or more encoded commands, none of which reads or writes a client's key. */
export type Keyless = Buffer & { readonly [KEYLESS]: true };

type KeylessName =
  'AUTH' | 'CLIENT' | 'EXEC' | 'HELLO' | 'MULTI' | 'PING' | 'SELECT' | 'UNWATCH' | 'WAIT' | 'WAITAOF';

export type KeylessWords = [KeylessName, ...Word[]];

export function keyless(...commands: KeylessWords[]): Keyless {
  return Buffer.concat(commands.map((words) => encodeCommand(words))) as Keyless;
}

/** For commands of which the compiler cannot tell. scripts/gates.ts lists the files that may say so, and why. */
export function vouchedKeyless(commands: Buffer): Keyless {
  return commands as Keyless;
}

export const PING = keyless(['PING']);
export const EMPTY_TRANSACTION = keyless(['MULTI'], ['EXEC']);
