// A direct client's write has hidden a packed value. Only the operator can tell which of the two is right.
import { type Bytes, bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { formatTime } from '../common/format.js';
import { escapeGlob } from '../common/glob.js';
import type { HiddenValue, WholeValue } from '../engine/calls/operators.js';
import type { ReplyOf } from '../engine/calls/table.js';
import { slotOf } from '../format/slots.js';
import { quoted } from './display.js';
import type { Tour } from './tour.js';

/** The name of the value that clients see, beside the ids of the hidden ones. */
export const CURRENT = 'current';

export interface Conflict {
  db: number;
  key: Bytes;
  current: WholeValue;
  hidden: HiddenValue[];
}

function slotFor({ member }: Tour, key: Bytes): number | undefined {
  return member.topology.clustered ? slotOf(bufferOf(key)) : undefined;
}

export async function conflictOf(tour: Tour, db: number, key: Bytes): Promise<Conflict> {
  const byId = new Map<string, HiddenValue>();
  for (let cursor = '0'; ; ) {
    const request = { db, key, match: escapeGlob(key), cursor };
    const step: ReplyOf<'maintenance.resolve.show'> = await tour.at(slotFor(tour, key), (engine) =>
      engine.call('maintenance.resolve.show', request),
    );
    for (const value of step.hidden) byId.set(value.id, value);
    cursor = step.cursor;
    if (!step.current) continue;
    if (byId.size === 0) throw new Failure(`The key ${quoted(key)} in database ${db} has no hidden value.`);
    return { db, key, current: step.current, hidden: [...byId.values()] };
  }
}

/** Leaves the key with the value that `choice` names, and deletes its other values. */
export async function keepValue(tour: Tour, { db, key, hidden }: Conflict, choice: string): Promise<void> {
  const request = {
    db,
    key,
    keep: choice === CURRENT ? undefined : choice,
    seen: hidden.map(({ id }) => id),
  };
  const { isGone } = await tour.at(slotFor(tour, key), (engine) =>
    engine.call('maintenance.resolve.keep', request),
  );
  if (isGone)
    throw new Failure(`Nothing was changed: --keep takes one of ${[CURRENT, ...request.seen].join(', ')}.`);
}

function itemLines({ type, items }: WholeValue): string[] {
  if (!items) return type === 'none' ? [] : ['It is too large to show here. Read it through a proxy.'];
  const words = items.map((item) => quoted(String(item)));
  if (type !== 'hash' && type !== 'zset') return words;
  return words.flatMap((word, at) => (at % 2 ? [] : `${word} ${words[at + 1]}`));
}

function valueLines(name: string, value: WholeValue & { at?: number }): string[] {
  const { type, expiresAt, at } = value;
  const facts = [
    type === 'none' ? 'the key does not exist' : type,
    expiresAt && `${expiresAt > Date.now() ? 'expires' : 'expired'} at ${formatTime(expiresAt)}`,
    at && `set aside at ${formatTime(at)}`,
  ];
  return [`${name}: ${facts.filter(Boolean).join(', ')}`, ...itemLines(value).map((line) => `  ${line}`)];
}

export function describeConflict({ db, key, current, hidden }: Conflict): string {
  return [
    `The key ${quoted(key)} in database ${db} has these values. Clients see the current one.`,
    ...valueLines(CURRENT, current),
    ...hidden.flatMap((value) => valueLines(value.id, value)),
  ].join('\n');
}
