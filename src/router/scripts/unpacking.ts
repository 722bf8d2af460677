// What a call may need of packed keys, going by the names of commands in its program's text and in its arguments.
import { VALUE_TYPES } from '../../format/items.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import type { Program } from '../../rewrite/scripts/program.js';
import { isAskedOfProxy, typeUnpackedBy } from '../../rewrite/scripts/traits.js';
import type { Client } from '../client/client.js';

const MAX_NAME_BYTES = 20;
const NO_NAMES: readonly string[] = [];

/** The arguments that a program may take for the name of a command. */
function namesIn(frame: Frame, { traits }: Program): readonly string[] {
  if (!traits.isDynamic) return NO_NAMES;
  const names: string[] = [];
  for (let at = 3 + Number(frame.word(2)); at < frame.count; at++)
    if (frame.endOf(at) - frame.startOf(at) <= MAX_NAME_BYTES) names.push(frame.word(at));
  return names;
}

/** Whether a script of this client's would raise false events if it changed the form of a key. */
export function cannotMute({ hub, session }: Client, { engine }: Node): boolean {
  return hub.clustered && engine.view.plainBecause === 'events' && !session.user.hasAllChannels;
}

/** What a call may unpack, as in `Traits`. With `needsAllPlain`, that is each of its keys. */
function unpacksOf(program: Program, frame: Frame, needsAllPlain: boolean): string {
  if (needsAllPlain) return '*:*';
  let unpacks = program.traits.unpacks ?? '';
  for (const name of namesIn(frame, program)) {
    const type = typeUnpackedBy(name);
    if (type && !unpacks.includes(`${type}:*`)) unpacks += ` ${type}:*`;
  }
  return unpacks;
}

/** Whether it may need a big key unpacked. */
export function mayUnpack(program: Program, frame: Frame): boolean {
  return unpacksOf(program, frame, false) !== '';
}

/** Whether it may make a read of a small packed key that only the proxy can answer. Its declared keys are pinned. */
export function mayAskProxy(program: Program, frame: Frame, { scripts }: Node): boolean {
  if (program.traits.keepsToKeys) return false;
  if (program.traits.asksProxy) return true;
  for (const name of namesIn(frame, program)) if (isAskedOfProxy(name, scripts.prelude.known)) return true;
  return false;
}

/**
 * Unpacks the declared big keys that the program may need plain, since it cannot wait while that is done in slices.
 * If this fails, the program finds out whether it does need them.
 */
export async function unpackAhead(
  frame: Frame,
  program: Program,
  node: Node,
  db: number,
  needsAllPlain: boolean,
): Promise<void> {
  for (const [, type, numbers] of unpacksOf(program, frame, needsAllPlain).matchAll(/(\S+):(\S+)/g)) {
    const keys = Array.from({ length: Number(frame.word(2)) }, (_, index) => index + 1).flatMap((number) => {
      const isMeant = numbers === '*' || numbers.split(',').includes(String(number));
      return isMeant ? [frame.word(number + 2)] : [];
    });
    const unpacks = type === '*' ? VALUE_TYPES : type.split('+');
    const permit = await node.gate.hold({ keys, dbs: [db], unpacks }).catch(() => undefined);
    permit?.release();
  }
}
