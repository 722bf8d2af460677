import { stats } from '../../common/stats.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { Marker } from '../../resp/replies.js';
import type { Client } from '../client/client.js';
import { pin, type Wanted } from '../pinning/pinning.js';
import { Target } from '../routing/target.js';
import { MAX_SHARED_BYTES, mayWrite, readsPacked, unpacksForReads, wayOf } from '../routing/ways.js';

const target = new Target();

/** Whether the proxy has no stake in a transaction of this client's but its keys. */
function needsOnlyPins({ hub, needsNoCheck, pipeline, watch }: Client): boolean {
  return needsNoCheck && !hub.clustered && !watch && pipeline.silenced === 0;
}

/**
 * Passes a transaction on as it is, if all of it has arrived and each command's way is `pass`. Returns whether it did
 * or, if it `mayPin`, a promise for the pins that it lacks.
 */
export function passWhole(client: Client, multi: Frame, mayPin = true): boolean | Promise<void> {
  const { hub, session, reader, now } = client;
  const { input } = reader;
  const { db } = session;
  const node = hub.nodes.home;
  if (!needsOnlyPins(client) || multi.buffer !== input.buffer || multi.end !== input.start) return false;
  const lacking: Wanted[] = [];
  let permit: Permit | undefined;
  let buffer: Buffer | undefined;
  let size = 0;
  let count = 1;
  let staysPacked = true;
  let hasWrites = false;
  let keysToRead = 0;
  for (const frame of reader.ahead()) {
    const command = hub.catalog.find(frame);
    buffer ??= frame.buffer;
    // The bytes go on as one range. An inline command has a buffer of its own, and an empty line leaves a gap.
    const isInPlace =
      frame.buffer === buffer && frame.start === size && input.buffer[input.start + size] === Marker.array;
    if (!command || !isInPlace || frame.end > MAX_SHARED_BYTES) break;
    size = frame.end;
    count++;
    if (command.name === 'exec') {
      if (keysToRead > 0 && !unpacksForReads(node, hasWrites, keysToRead)) return false;
      if (lacking.length > 0) return mayPin && pin(client, node, lacking);
      return permit !== undefined && send(client, permit, multi, size, count);
    }
    if (command.special || target.read(hub, frame, command).isReserved) break;
    staysPacked &&= readsPacked(client, frame, command);
    hasWrites ||= mayWrite(command);
    const warms = staysPacked && !session.isTracking;
    const admitted = node.gate.admit(db, frame, target, now, warms, mayWrite(command));
    if (!admitted || node.gate.awaitedLook) break;
    const way = wayOf(client, db, frame, command, admitted.cover, node);
    if (admitted.cover === 'none' && readsPacked(client, frame, command)) keysToRead += target.keys.length;
    // In a transaction even a write that the engine could run on a packed key gets a pin.
    if (admitted.cover === 'none' && !command.rewrite?.reachesAll && way !== 'hold')
      lacking.push({ db, frame: frame.keep(), command, target: new Target().read(hub, frame, command) });
    else if (way !== 'pass') break;
    // All pinned keys have the same permit, and that covers the keys outside the namespaces too.
    if (!permit || admitted.cover === 'plain') permit = admitted;
    if (command.effect === 'grow') node.gate.noteGrowth(frame, command);
  }
  return false;
}

/** Sends MULTI and the `size` bytes behind it, which have `count` commands in all. */
function send(client: Client, permit: Permit, multi: Frame, size: number, count: number): boolean {
  const { pipeline } = client;
  const { input } = client.reader;
  const link = client.session.link(client.hub.nodes.home);
  if (!pipeline.admits(link, -1, undefined)) return false;
  input.start += size;
  const slot = pipeline.open(input.buffer, multi.start, input.start);
  slot.expected = count;
  pipeline.segmentOn(link).add(slot, permit);
  stats.passedCommands += count;
  return true;
}
