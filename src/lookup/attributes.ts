// The reads that work on a key of any type, and need no decoding.
import type { ValueType } from '../format/items.js';
import type { Frame } from '../resp/frame.js';
import type { Command } from '../rewrite/command.js';

export interface Attribute {
  /** Redis's reply for a missing key. */
  missing: string;
  /** Its replies for a key that may be a head, where those would be wrong. */
  ofHeads?: string[];
  /** The reply for a packed key. */
  answer(type: ValueType, expiresAt: number | undefined, now: number): string;
}

function expiry(unit: number, isAbsolute: boolean): Attribute {
  return {
    missing: ':-2\r\n',
    answer: (_, expiresAt, now) =>
      `:${expiresAt === undefined ? -1 : Math.round((expiresAt - (isAbsolute ? 0 : now)) / unit)}\r\n`,
  };
}

const ATTRIBUTES: ReadonlyMap<string, Attribute> = new Map(
  Object.entries<Attribute>({
    exists: { missing: ':0\r\n', answer: () => ':1\r\n' },
    type: { missing: '+none\r\n', ofHeads: ['+stream\r\n', '+list\r\n'], answer: (type) => `+${type}\r\n` },
    ttl: expiry(1000, false),
    pttl: expiry(1, false),
    expiretime: expiry(1000, true),
    pexpiretime: expiry(1, true),
  }),
);

/** What a command asks of its one key, if it is one of these. */
export function attributeOf(frame: Frame, { name, rewrite, reader, effect }: Command): Attribute | undefined {
  return frame.count === 2 && rewrite && !reader && effect === 'read' ? ATTRIBUTES.get(name) : undefined;
}
