import type { Bytes } from '../../common/bytes.js';
import { bytesOfText } from '../../common/bytes.js';
import { databasesOf } from '../../engine/databases.js';
import { register } from '../../engine/registry.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, textOf } from '../../resp/replies.js';
import { frameOf } from '../../resp/requests.js';
import { array, bulk, error, integer, verbatim } from '../../resp/values.js';
import type { Command, CommandInfo } from '../../rewrite/command.js';
import { edited } from '../../rewrite/shapes.js';
import { judge } from '../access/access.js';
import { type Client, errorReply } from '../client/client.js';
import { verbatimStep, withoutKeys } from './send.js';
import type { Step } from './special.js';

/** The address by which this client reached the proxy. */
export function ownAddress({ socket }: Client): { host: string; port: number } {
  return { host: socket.localAddress?.replace(/^::ffff:/, '') ?? '127.0.0.1', port: socket.localPort ?? 0 };
}

/** INFO and ROLE name no other server, so that a client which discovers topology stays with the proxy. */
export async function infoStep(client: Client, frame: Frame): Promise<Step> {
  const withFigures = await client.hub.figures.editorFor(
    frame.slices(1).map((_, index) => frame.option(index + 1)),
  );
  const { host, port } = ownAddress(client);
  const hideServers = (text: Bytes): Bytes =>
    withFigures(text)
      .replace(/^(slave|listener)\d+:.*\r\n/gm, '')
      .replace(/^master_host:[^\r]*/m, `master_host:${host}`)
      .replace(/^(master_port|tcp_port):\d+/gm, `$1:${port}`);
  return verbatimStep(frame, edited(hideServers));
}

export function roleStep(client: Client, frame: Frame): Step {
  const { host, port } = ownAddress(client);
  return verbatimStep(frame, (reply) => {
    const [role, ...rest] = elementsOf(reply);
    return array(
      textOf(role) === 'master'
        ? [role, rest[0], array([])]
        : [role, bulk(host), integer(port), ...rest.slice(2)],
    );
  });
}

/** Redis allows some commands to local clients only, and through a proxy every client looks local. */
export function refuseRemote(option: string, applies: (frame: Frame) => boolean = () => true) {
  return (client: Client, frame: Frame): string | undefined =>
    client.isLocal ||
    !applies(frame) ||
    client.hub.nodes.home.engine.configured?.enabledRemotely.includes(option)
      ? undefined
      : `ERR ${frame.option(0).toUpperCase()} command not allowed from a remote client, unless the ${option} option is set to "yes"`;
}

export function setsProtectedConfig(frame: Frame): boolean {
  return frame
    .slices(2)
    .some((_, index) => index % 2 === 0 && ['dir', 'dbfilename'].includes(frame.option(index + 2)));
}

/** Lets a change to the server's configuration, commands or users take effect before the reply. */
export async function learnAgain({ hub }: Client): Promise<void> {
  await hub.member.syncRegistry();
  await Promise.all([hub.member.sync(), hub.refresh()]);
}

/** A Cluster's registry is in database 0, and also stands for the data of the others. */
export async function afterFlush(client: Client): Promise<void> {
  const { member } = client.hub;
  const patterns = member.served.map(({ pattern }) => pattern);
  const databases = (await Promise.all(member.engines.map(databasesOf))).flat();
  for (const pattern of databases.some((db) => db > 0) ? patterns : [])
    await register(member.topology, pattern);
  await learnAgain(client);
}

/** A command that stops a busy script. Any link in use may be stuck behind it, and a busy Redis refuses SELECT. */
export async function interrupt(client: Client, frame: Frame, command: Command): Promise<void> {
  const { hub, session } = client;
  const bytes = withoutKeys(client, frame);
  const nodes = command.name === 'shutdown' ? [hub.nodes.home] : hub.nodes.all;
  await client.settle();
  const links = nodes.map((node) => node.open({ ...session.profile(), db: 0 }, [], { onClose: () => {} }));
  const replies = await Promise.all(links.map((link) => link.tell(bytes).finally(() => link.destroy())));
  client.reply(replies.find((reply) => !textOf(reply).startsWith('NOTBUSY')) ?? replies[0]);
}

/** SHARDLET as COMMAND would describe it. Redis knows nothing of it, so it checks its own permissions. */
export const ADMIN_COMMAND: CommandInfo = ['shardlet', -2, [], 0, 0, 0, [], [], [], []];

const ADMIN_USAGE = error('ERR usage: SHARDLET STATUS, SHARDLET EXPLAIN key, or SHARDLET PACK [key ...]');

async function pack(client: Client, frame: Frame): Promise<void> {
  const { hub, session } = client;
  if (session.user.reach !== 'full')
    return client.refuse('NOPERM Shardlet: PACK needs a user who may run every command');
  const keys = frame.slices(2).map((key) => key.toString('latin1'));
  await client.settle();
  client.reply(await hub.extensions.pack(session.db, keys).then(integer, errorReply));
}

export async function administer(client: Client, frame: Frame): Promise<void> {
  const { hub, session } = client;
  if (frame.option(1) === 'pack') return pack(client, frame);
  const isStatus = frame.option(1) === 'status' && frame.count === 2;
  const key = frame.word(2);
  if (!isStatus && (frame.option(1) !== 'explain' || frame.count !== 3)) return client.reply(ADMIN_USAGE);
  await client.settle();
  const [denial] =
    session.user.reach === 'full'
      ? []
      : await judge(client, [frameOf(isStatus ? ['INFO'] : ['MEMORY', 'USAGE', key])]);
  if (denial) return client.reply(denial);
  const text = isStatus ? hub.extensions.status() : hub.extensions.explain(session.db, key);
  client.reply(await text.then((report) => verbatim(bytesOfText(report), session.protocol), errorReply));
}
