// SCRIPT LOAD and SCRIPT EXISTS, for scripts that Redis may know only in their wrapped form.
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, Marker, numberOf } from '../../resp/replies.js';
import { array, encodeCommand } from '../../resp/values.js';
import { Script } from '../../rewrite/scripts/scripts.js';
import type { Client } from '../client/client.js';
import { agreed, verbatimStep } from '../commands/send.js';
import type { Step } from '../commands/special.js';

/** Loads the script itself, for Redis's verdict and digest, and the runner, which a direct SCRIPT FLUSH may have taken. */
export async function loadStep({ hub }: Client, frame: Frame, node: Node): Promise<Step> {
  const script =
    hub.member.hasNamespaces && (await hub.commands.scriptsOf(node).add(frame.slice(2), 'SCRIPT LOAD'));
  if (!script) return verbatimStep(frame);
  script.isLoadedAsItIs = true;
  return {
    commands: [frame.bytes, encodeCommand(['SCRIPT', 'LOAD', script.shared.text?.() ?? ''])],
    merge: agreed,
  };
}

export async function existsStep({ hub }: Client, frame: Frame, node: Node): Promise<Step> {
  if (!hub.member.hasNamespaces) return verbatimStep(frame);
  const scripts = hub.commands.scriptsOf(node);
  // A script that keeps to its keys runs in two forms, and exists only if Redis has both.
  const formsOf = async (digest: string): Promise<string[]> => {
    const script = await scripts.find(digest);
    if (!(script instanceof Script && script.traits.keepsToKeys)) return [script.form.id, script.form.id];
    if (!script.isLoadedAsItIs) await scripts.loadAsItIs(script);
    return [digest, script.form.id];
  };
  const forms = await Promise.all(frame.slices(2).map((_, index) => formsOf(frame.option(index + 2))));
  const both = (found: Buffer[]): Buffer[] => forms.map((_, at) => found[2 * at + numberOf(found[2 * at])]);
  return {
    commands: [encodeCommand(['SCRIPT', 'EXISTS', ...forms.flat()])],
    merge(replies) {
      const reply = agreed(replies);
      return reply[0] === Marker.array ? array(both(elementsOf(reply))) : reply;
    },
  };
}
