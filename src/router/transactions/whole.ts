import { stats } from '../../common/stats.js';
import type { Frame } from '../../resp/frame.js';
import type { Client } from '../client/client.js';
import { admits, hold } from '../client/pipeline.js';
import { pin, type Wanted } from '../pinning/pinning.js';
import { MAX_SHARED_BYTES } from '../routing/route.js';
import { Target } from '../routing/target.js';
import { coverOf, readsPacked } from '../routing/ways.js';

const target = new Target();

/**
 * Passes a transaction on as it is, if all of it has arrived and it needs nothing of the proxy but pins. Returns
 * whether it did or, if it `mayPin`, a promise for the pins that it lacks.
 */
export function passWhole(client: Client, multi: Frame, mayPin = true): boolean | Promise<void> {
  const { hub, session, reader } = client;
  const { input } = reader;
  const { home: node } = hub;
  const { db } = session;
  if (hub.clustered || client.watch || client.silenced > 0 || session.user.reach !== 'full') return false;
  if (client.verdicts.length > 0) return false;
  if (multi.buffer !== input.buffer || multi.end !== input.start || client.now > node.engine.leaseUntil)
    return false;
  const lacking: Wanted[] = [];
  let buffer: Buffer | undefined;
  let size = 0;
  let count = 1;
  let staysPacked = true;
  for (const frame of reader.ahead()) {
    const command = hub.catalog.find(frame);
    buffer ??= frame.buffer;
    // An inline command has a buffer of its own, and an empty one leaves a gap.
    if (
      !command ||
      frame.buffer !== buffer ||
      frame.start !== size ||
      input.buffer[input.start + size] !== 42
    )
      break;
    size = frame.end;
    count++;
    if (size > MAX_SHARED_BYTES) break;
    if (command.name === 'exec') {
      if (lacking.length > 0) return mayPin && !staysPacked && pin(client, node, lacking);
      const link = session.link(node);
      if (!admits(client, link, -1, undefined)) break;
      input.start += size;
      const slot = client.open(input.buffer, multi.start, input.start);
      slot.expected = count;
      hold(slot, node.pins.live);
      client.segmentOn(link).requests.push(slot);
      stats.passedCommands += count;
      return true;
    }
    if (command.special || command.rewrite?.reachesAll || command.name === 'move' || command.name === 'copy')
      break;
    staysPacked &&= readsPacked(client, frame, command, node);
    const cover = coverOf(client, db, frame, target.read(hub, frame, command), node, staysPacked);
    if (target.isReserved || cover === 'big' || command.rewrite?.needsHandler?.(frame)) break;
    if (cover === 'none')
      lacking.push({ db, frame: frame.keep(), command, target: new Target().read(hub, frame, command) });
    const grown = command.effect === 'grow' && target.namespace && node.pins.find(db, frame, target.keys[0]);
    if (grown) node.pins.noteGrowth(grown, frame, command);
  }
  return false;
}
