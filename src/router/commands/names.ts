// A client's name. On a link it carries the proxy's mark, which the client never sees.
import type { Bytes } from '../../common/bytes.js';
import { markedName, unmarked } from '../../engine/roll-call.js';
import type { Frame } from '../../resp/frame.js';
import { textOf } from '../../resp/replies.js';
import { bulk, encodeCommand, nil } from '../../resp/values.js';
import { edited } from '../../rewrite/shapes.js';
import type { Client } from '../client/client.js';
import { agreed, verbatimStep } from './send.js';
import type { Step } from './special.js';

export function nameReply({ session }: Client, name: Bytes): Buffer {
  return name ? bulk(name) : nil(session.protocol);
}

export function setNameStep({ hub }: Client, frame: Frame): Step {
  const name = markedName(hub.member.id, frame.word(2));
  return { commands: [encodeCommand(['CLIENT', 'SETNAME', name])], merge: agreed };
}

export function getNameStep(client: Client, frame: Frame): Step {
  return verbatimStep(frame, (reply) => nameReply(client, unmarked(textOf(reply))));
}

export function listStep(_: Client, frame: Frame): Step {
  return verbatimStep(frame, edited(unmarked));
}
