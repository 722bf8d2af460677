import { elementsOf, numberOf } from '../../resp/replies.js';
import { array, integer, OK } from '../../resp/values.js';
import { rewrites } from '../../rewrite/rewrites.js';
import type { Special } from '../client/client.js';
import { existsStep, loadStep } from '../scripts/cache.js';
import { runProgram } from '../scripts/calling.js';
import * as listings from '../scripts/listings.js';
import { exec } from '../transactions/exec.js';
import { discard, multi } from '../transactions/transaction.js';
import { unwatch, watch } from '../transactions/watch.js';
import * as cluster from './cluster.js';
import * as connection from './connection.js';
import * as functions from './functions.js';
import { listKeys } from './keys.js';
import * as names from './names.js';
import { createIndexStep } from './search.js';
import { agreed, runDescribed, runOnOwnLink } from './send.js';
import * as server from './server.js';
import { stateless } from './stateless.js';
import { channelsStep, monitor, subscribe } from './subscriptions.js';
import { waitForReplicas, waitStep } from './wait.js';

type Entry = [string, Special];

function each(names: string, special: Special): Entry[] {
  return names.split(' ').map((name) => [name, special]);
}

function refused(reason: string): Special {
  return { note: `refused: ${reason}`, refusal: () => `ERR Shardlet refuses this command: ${reason}` };
}

const FOLLOWED = 'handled by the proxy, which keeps this state for each client';
const OWN = 'passed on, over a connection of the client’s own';
const HIDES_LIBRARY = 'passed on, with the `shardlet` library left out';
const LEARNS = 'passed on; takes effect in the proxy before the reply';
const WRAPPED = 'wrapped, so that scripts see packed keys too';

const unshared: Special = { note: OWN, own: true, run: runOnOwnLink, inTransaction: 'queued' };

const restoreFunctions: Special = {
  note: `${HIDES_LIBRARY}; needs a user who may run every command`,
  refusal: (client) =>
    client.session.user.reach === 'full'
      ? undefined
      : 'NOPERM Shardlet: FUNCTION RESTORE needs a user who may run every command',
  step: functions.restoreStep,
  everywhere: agreed,
  after: server.learnAgain,
};

/** A container's entry stands for each subcommand that has none of its own. */
export const specials: ReadonlyMap<string, Special> = new Map([
  ...each('auth', { note: FOLLOWED, run: connection.auth }),
  ...each('hello', { note: FOLLOWED, run: connection.hello }),
  ...each('select', { note: FOLLOWED, run: connection.select, own: true, inTransaction: 'queued' }),
  ...each('reset', { note: FOLLOWED, run: connection.reset, inTransaction: 'runs' }),
  ...each('quit', { note: FOLLOWED, run: connection.quit, inTransaction: 'runs' }),
  ...each('client|setname', {
    note: FOLLOWED,
    run: connection.setName,
    step: names.setNameStep,
    own: true,
    inTransaction: 'queued',
  }),
  ...each('client|getname', {
    note: FOLLOWED,
    run: connection.getName,
    step: names.getNameStep,
    own: true,
    inTransaction: 'queued',
  }),
  ...each('client|setinfo', { note: FOLLOWED, run: connection.setInfo, own: true, inTransaction: 'queued' }),
  ...each('client|reply', { note: FOLLOWED, run: connection.setReplies }),
  ...each('client|tracking', {
    note: `${OWN}; writes go to plain keys while it is on`,
    run: connection.setTracking,
  }),
  ...each('client|caching', { note: OWN, run: connection.setCaching, own: true, inTransaction: 'queued' }),
  ...each('client|info client|list', { note: OWN, own: true, step: names.listStep }),
  ...each('client|capa', {
    note: 'passed on with no capability, so that Redis redirects nobody',
    step: connection.capabilityStep,
  }),
  ...each('client', { note: OWN, own: true }),
  ...each('script|kill function|kill shutdown', {
    note: 'passed on, over a new connection',
    run: server.interrupt,
  }),

  ...each('multi', { note: FOLLOWED, run: multi, inTransaction: 'runs' }),
  ...each('exec', { note: FOLLOWED, run: exec, inTransaction: 'runs' }),
  ...each('discard', { note: FOLLOWED, run: discard, inTransaction: 'runs' }),
  ...each('watch', { note: FOLLOWED, run: watch, inTransaction: 'runs' }),
  ...each('unwatch', { note: FOLLOWED, run: (client) => unwatch(client), inTransaction: 'queued' }),

  ...each('subscribe unsubscribe psubscribe punsubscribe ssubscribe sunsubscribe', {
    note: OWN,
    run: subscribe,
  }),
  ...each('pubsub|channels', {
    note: 'passed on, with the proxy’s own channels left out',
    step: channelsStep,
  }),
  ...each('monitor', { note: OWN, run: monitor }),
  ...each('wait waitaof', { note: OWN, run: waitForReplicas, step: waitStep, inTransaction: 'queued' }),

  ...each('eval evalsha eval_ro evalsha_ro', { note: WRAPPED, run: runProgram, inTransaction: 'queued' }),
  ...each('script|load', { note: WRAPPED, step: loadStep, everywhere: agreed }),
  ...each('script|exists', {
    note: WRAPPED,
    step: existsStep,
    everywhere: (replies) => {
      const answers = replies.map((reply) => elementsOf(reply).map(numberOf));
      return array(
        answers[0].map((_, index) => integer(Math.min(...answers.map((answer) => answer[index])))),
      );
    },
  }),
  ...each('script|flush', {
    note: 'passed on',
    everywhere: agreed,
    after: async ({ hub }) => {
      await Promise.all(hub.member.engines.map((engine) => engine.call('entry.scripts.flush', {})));
      await hub.member.sync();
    },
  }),
  ...each('script|debug', refused('the debugger takes over the connection')),
  ...each('fcall fcall_ro', {
    note: 'wrapped, so that functions see packed keys too',
    run: runProgram,
    inTransaction: 'queued',
    refusal: functions.refuseCall,
  }),
  ...each('function|list', { note: HIDES_LIBRARY, step: listings.listStep }),
  ...each('function|stats', { note: HIDES_LIBRARY, step: listings.statsStep }),
  ...each('function|dump', { note: HIDES_LIBRARY, step: listings.dumpStep }),
  ...each('function|load', {
    note: HIDES_LIBRARY,
    refusal: functions.refuseLoad,
    step: functions.loadStep,
    everywhere: agreed,
  }),
  ...each('function|delete', {
    note: HIDES_LIBRARY,
    refusal: functions.refuseDelete,
    step: functions.deleteStep,
    everywhere: agreed,
  }),
  ...each('function|flush', { note: HIDES_LIBRARY, step: functions.flushStep, everywhere: agreed }),
  ...each('function|restore', {
    ...restoreFunctions,
    run: (client, frame) => runDescribed(client, frame.keep(), restoreFunctions),
  }),

  ...each('keys', {
    note: 'covers packed keys too, in several short steps of one transaction if there are many keys',
    run: listKeys,
    inTransaction: 'queued',
  }),
  ...each('info', { note: 'passed on, with the addresses of other servers left out', step: server.infoStep }),
  ...each('role', { note: 'passed on, with the addresses of other servers left out', step: server.roleStep }),
  ...each('config|set', {
    note: LEARNS,
    refusal: server.refuseRemote('enable-protected-configs', server.setsProtectedConfig),
    everywhere: agreed,
    after: server.learnAgain,
  }),
  ...each('config|resetstat', {
    note: 'passed on',
    everywhere: agreed,
    after: ({ hub }) => hub.figures.tellHits(true),
  }),
  ...each('acl|setuser acl|deluser acl|load', { note: LEARNS, everywhere: agreed, after: server.learnAgain }),
  ...each('module', {
    note: LEARNS,
    refusal: server.refuseRemote('enable-module-command'),
    after: server.learnAgain,
  }),
  ...each('ft.create', {
    note: 'passed on, unless the index would miss packed hashes',
    own: true,
    step: createIndexStep,
  }),
  // It may sleep or send pushes.
  ...each('debug', { ...unshared, refusal: server.refuseRemote('enable-debug-command') }),
  ...each(
    'sync psync replconf',
    refused('a replica must connect to Redis itself, to get the data as it is stored'),
  ),
  ...each('shardlet', { note: 'answered by the proxy', run: server.administer }),
]);

const ONE_NODE = 'answered by the proxy, as a Cluster of one node';
const ALL_SLOTS = 'covers every slot';

/** What differs on a Cluster. Undefined is passed on. */
export const clusterSpecials: ReadonlyMap<string, Special | undefined> = new Map<string, Special | undefined>(
  [
    ...each('scan', { note: ALL_SLOTS, run: cluster.scan }),
    ...each('clusterscan', { note: ALL_SLOTS, run: cluster.clusterScan }),
    ...each('keys', { note: ALL_SLOTS, run: cluster.keys }),
    ...each('dbsize', { note: ALL_SLOTS, run: cluster.dbSize }),
    ...each('randomkey', { note: ALL_SLOTS, run: cluster.randomKey }),
    ...each('flushall flushdb', { note: ALL_SLOTS, everywhere: agreed, after: server.afterFlush }),
    ...each('asking readonly readwrite', { note: ONE_NODE, run: (client) => client.reply(OK) }),
    ...each('cluster|slots', { note: ONE_NODE, run: cluster.slots }),
    ...each('cluster|shards', { note: ONE_NODE, run: cluster.shards }),
    ...each('cluster|nodes', { note: ONE_NODE, run: cluster.nodes }),
    ...each('cluster|myid', { note: ONE_NODE, run: cluster.myId }),
    ...each('cluster|replicas cluster|slaves cluster|links', {
      note: ONE_NODE,
      run: (client) => client.reply(array([])),
    }),
    ...each('cluster|countkeysinslot cluster|getkeysinslot', { note: ONE_NODE, run: cluster.keysInSlot }),
    ...['cluster|info', 'cluster|keyslot', 'cluster|help'].map((name) => [name, undefined] as const),
    ...each('shutdown cluster', refused('manage the Cluster on its own nodes')),
    ...each('client|tracking', refused('tracking is per node, and the proxy stands for all of them')),
  ],
);

/** Special commands whose handling sends the client's own words, whatever the first is. */
const MAY_BE_RENAMED =
  /^(acl|config|debug|fcall|fcall_ro|flushall|flushdb|info|module|monitor|role|shutdown)$/;
const RENAMED = refused('it is renamed with rename-command, and Shardlet needs it under its own name');

function entryFor(names: string[], clustered: boolean): Special | undefined {
  for (const name of names) {
    if (clustered && clusterSpecials.has(name)) return clusterSpecials.get(name);
    if (specials.has(name)) return specials.get(name);
  }
  return undefined;
}

export function specialFor(name: string, clustered: boolean, isRenamed = false): Special | undefined {
  const [container] = name.split('|');
  const special = entryFor([name, container], clustered);
  if (isRenamed && (special ? !MAY_BE_RENAMED.test(container) : rewrites.get(name)?.reachesAll))
    return RENAMED;
  return special ?? (stateless.has(container) ? undefined : unshared);
}
