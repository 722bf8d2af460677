// Sends a client's commands while something happens to Redis.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Exchange } from '../support/differential/replies.js';
import type { Mode } from '../support/modes.js';
import type { ClusterSite } from '../support/sites.js';
import { type Command, plain, type Reply } from '../support/wire.js';
import type { Client } from './client.js';
import { onBoth } from './connection.js';
import { keysIn, TAGS } from './keys.js';
import type { Upset } from './plan.js';
import { type Stage, userCommand } from './stage.js';
import type { ToleranceName } from './tolerances.js';

const PAUSE_MS = 120;

interface Sending {
  stage: Stage;
  client: Client;
  commands: Command[];
  /** Sends the commands to the oracle, and compares. */
  judge(replies: Reply[], commands?: Command[]): Promise<Exchange[]>;
  tolerate(name: ToleranceName): void;
}

/** A pause only delays replies, so the oracle needs none. */
async function amidPause(of: string, { stage, client, commands, judge }: Sending): Promise<Exchange[]> {
  await stage.sites.subject.everywhere(['CLIENT', 'PAUSE', PAUSE_MS, of]);
  return judge(await client.both.subject.ask(commands));
}

async function amidLoading({ stage, client, commands, judge }: Sending): Promise<Exchange[]> {
  const ends = await onBoth(stage.servers, (server) => server.beginLoading());
  const exchanges = await judge(await client.both.subject.ask(commands));
  await onBoth(ends, (end) => end());
  return exchanges;
}

/** A planned failover loses no write, and the proxy follows it, so the client must notice nothing. */
async function amidFailover({ stage, client, commands, judge }: Sending): Promise<Exchange[]> {
  const failOver = await (stage.sites.subject as ClusterSite).prepareFailover(keysIn(commands)[0] ?? TAGS[0]);
  await stage.resume();
  await stage.pack();
  // The commands go while the proxies still take the old primary for the owner, or just after.
  const [, replies] = await Promise.all([failOver(), sleep(2).then(() => client.both.subject.ask(commands))]);
  return judge(replies);
}

async function amidLag(
  refusal: Mode['refusal'],
  { stage, client, commands, judge }: Sending,
): Promise<Exchange[]> {
  const ends = await onBoth(stage.servers, (server) => server.stallReplica());
  const exchanges = await judge(await client.both.subject.ask(commands));
  await stage.setMode({ refusal });
  // A client that has written nothing is answered by what others have written, and the engine is one of those.
  const wait = exchanges.some(({ expected }) => expected.value === 'OK') ? [['WAIT', 1, 50]] : [];
  await judge(await client.both.subject.ask(wait), wait);
  await stage.ease();
  await onBoth(ends, (end) => end());
  return exchanges;
}

/** The proxy may go by the old rules or by the new. The oracle gets those under which it allows or denies alike. */
async function amidRules(rules: string[], sending: Sending): Promise<Exchange[]> {
  const { stage, client, commands, judge, tolerate } = sending;
  const { user } = client.profile;
  if (!user) return judge(await client.both.subject.ask(commands));
  assert.equal(commands.length, 1);
  const { subject, oracle } = stage.sites;
  await subject.everywhere(userCommand(user, rules));
  const replies = await client.both.subject.ask(commands);
  await oracle.everywhere(userCommand(user, rules));
  const isDenied = (await oracle.admins[0].call('ACL', 'DRYRUN', user, ...commands[0])) !== 'OK';
  if (isDenied !== String(plain(replies[0])).startsWith('-NOPERM')) {
    await oracle.everywhere(userCommand(user, stage.rulesOf(user) ?? []));
    tolerate('lateRules');
  }
  const exchanges = await judge(replies);
  await stage.setUser(user, rules);
  return exchanges;
}

export function sendAmid(upset: Upset, sending: Sending): Promise<Exchange[]> {
  switch (upset.kind) {
    case 'pause':
      return amidPause(upset.of, sending);
    case 'loading':
      return amidLoading(sending);
    case 'failover':
      return amidFailover(sending);
    case 'lag':
      return amidLag(upset.refusal, sending);
    case 'rules':
      return amidRules(upset.rules, sending);
  }
}
