import type { Bytes } from '../../common/bytes.js';
import { escapeGlob, Glob } from '../../common/glob.js';
import { readIndexNames } from '../../engine/indexes.js';
import { REGISTRY } from '../../format/names.js';
import { slotOf } from '../../format/slots.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { encodeCommand, error } from '../../resp/values.js';
import type { Client } from '../client/client.js';
import { verbatimStep } from './send.js';
import type { Step } from './special.js';

const TAKES_A_VALUE = /^(on|filter|(language|score|payload)_field)$/;

/** The prefixes of the hashes that an FT.CREATE would index. */
function prefixesOf(frame: Frame): Bytes[] {
  const prefixes: Bytes[] = [];
  for (let at = 2; at < frame.count - 1 && frame.option(at) !== 'schema'; at++) {
    const option = frame.option(at);
    if (option === 'on' && frame.option(at + 1) === 'json') return [];
    if (TAKES_A_VALUE.test(option)) at++;
    if (option !== 'prefix' && option !== 'stopwords') continue;
    for (let left = Number(frame.word(++at)); left > 0 && at < frame.count - 1; left--) {
      at++;
      if (option === 'prefix') prefixes.push(frame.word(at));
    }
  }
  return prefixes.length > 0 ? prefixes : [''];
}

/** An index would miss hashes that are packed, so it is made only where there can be none. */
export async function createIndexStep({ hub, session }: Client, frame: Frame, node: Node): Promise<Step> {
  const { member } = hub;
  const prefixes = prefixesOf(frame);
  const globs = prefixes.map((prefix) => new Glob(`${escapeGlob(prefix)}*`));
  const overlapped = member.served.filter((namespace) => globs.some((glob) => glob.overlaps(namespace)));
  // Applications make their indexes at each start, and expect the module's own error.
  const names = await readIndexNames(node.engine.primary.control);
  if (frame.count < 2 || names.some((name) => name.equals(frame.slice(1)))) return verbatimStep(frame);
  await Promise.all(
    member.engines.map((engine) => engine.call('maintenance.adopt.reserveForIndex', { prefixes })),
  );
  const listed = await member.topology.ownerOf(slotOf(REGISTRY)).control.hkeysBuffer(REGISTRY);
  // Indexes in other databases are not followed, so nothing would keep their hashes plain.
  const isAtRisk = ({ pattern }: Glob): boolean =>
    session.db !== 0 || listed.some((one) => one.toString('latin1') === pattern);
  if (!overlapped.some(isAtRisk)) return verbatimStep(frame);
  const refusal = error(
    'ERR Shardlet: the index would miss packed hashes, since its prefixes overlap a namespace that has packed data',
  );
  return { commands: [encodeCommand(['PING'])], merge: () => refusal };
}
