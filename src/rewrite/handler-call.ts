import { frameOf } from '../resp/requests.js';
import type { Word } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import { Batch } from './batch.js';

/**
 * A batch of one read that is no client's command, for a handler in lua/commands. Its reply is an array of one.
 * `isLater` keeps the time of an earlier call in the same transaction.
 */
export function callOfHandler(
  memberId: string,
  db: number,
  words: [string, ...Word[]],
  isLater = false,
): Buffer {
  const batch = new Batch('read');
  const call = new Writer(256);
  batch.add(
    frameOf(words),
    { engineName: Buffer.from(words[0]), rewrite: undefined },
    undefined,
    undefined,
    -1,
  );
  if (isLater) batch.lastWords = ['later'];
  batch.writeTo(call, memberId, db);
  return call.bytes;
}
