// Takes the proxies and the oracle through a plan, step by step.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Exchange, nameOf } from '../support/differential/replies.js';
import { waitUntil } from '../support/nodes.js';
import { successorOf } from '../support/programs.js';
import type { ClusterSite } from '../support/sites.js';
import type { Command, Reply } from '../support/wire.js';
import { Client } from './client.js';
import { compare } from './comparison.js';
import { onBoth } from './connection.js';
import { audit, databasesOf, ejectAndCompare, evict, lose } from './contents.js';
import { Finding } from './finding.js';
import { isInNamespace, keysIn } from './keys.js';
import { Subscribers } from './listeners.js';
import type { Profile, Send, Step } from './plan.js';
import type { Stage } from './stage.js';
import { Tally } from './tally.js';
import type { ToleranceName } from './tolerances.js';
import { sendAmid } from './upsets.js';

/** This ends a wait for a message that never comes. No run that is right comes near it. */
const MESSAGE_PATIENCE_MS = 15_000;
const BRIEF_LIFE_MS = 150;

export interface RunOptions {
  /** Leaves out `verify`, `eject` and the digest. */
  skipsTools?: boolean;
  messagePatienceMs?: number;
}

export class Run {
  readonly tally = new Tally();
  private readonly profiles = new Map<number, Profile>();
  private readonly clients = new Map<number, Client>();
  private subscribers?: Subscribers;
  private reads = new Set<string>();
  /** The keys that commands named before the last packing, and since. A key in use is unpacked in the background. */
  private named = [new Set<string>(), new Set<string>()];
  /** The sweeper invalidates these when it comes to them: a packed key that has expired, and a big hash whose fields do. */
  private readonly swept = new Set<string>();
  /** The events of the keys that expired while those events were off. */
  private readonly overdue = new Set<string>();
  private hasEvicted = false;

  constructor(
    private readonly stage: Stage,
    private readonly options: RunOptions,
  ) {}

  private readonly tolerate = (name: ToleranceName): void => this.tally.add(`tolerated: ${name}`);

  async start(): Promise<void> {
    await this.stage.start();
    const names = await this.stage.sites.oracle.admins[0].call<string[]>('ACL', 'CAT', 'read');
    this.reads = new Set(names.map((name) => name.toUpperCase()));
  }

  async take(step: Step): Promise<void> {
    if (step.do === 'send') return this.send(step);
    // Some steps need a Redis that takes writes, and give false where they find none.
    if ((await this.change(step)) !== false) this.tally.add(`steps: ${step.do}`);
    await this.listen(true);
    if (step.do === 'pack') this.named = [this.named[1], new Set(await this.leftPlain())];
  }

  /** The keys that a packing has left plain. A proxy's backlog may come to them at any time. */
  private async leftPlain(): Promise<string[]> {
    const { sites, setup } = this.stage;
    if (![...this.clients.values()].some((client) => client.invalidations)) return [];
    const left: string[] = [];
    for (const db of databasesOf(this.stage)) {
      const keys = (await sites.subject.keysIn(db)).filter(
        (key) => isInNamespace(key, setup) && !key.startsWith('\xff'),
      );
      const types = await sites.subject.ask(
        db,
        keys.map((key) => ['TYPE', key]),
      );
      left.push(...keys.filter((_, at) => types[at] !== 'stream'));
    }
    return left;
  }

  private async change(step: Exclude<Step, Send>): Promise<unknown> {
    const { stage } = this;
    switch (step.do) {
      case 'connect':
        this.profiles.set(step.client, step);
        return this.reconnect(step.client);
      case 'pack':
        return stage.pack();
      case 'compact':
        return stage.isAtEase && stage.runTool('compact');
      case 'idle':
        return this.idle(step.seconds);
      case 'exclude':
        return stage.exclude(step.proxy, step.patterns);
      case 'user':
        return this.setUser(step.name, step.rules);
      case 'set': {
        const { do: _, ...changes } = step;
        await stage.setMode(changes);
        return this.subscribe();
      }
      case 'expire':
        return stage.isAtEase && this.expire(step.db, step.key, step.fields);
      case 'evict':
        return this.unheard(async () => {
          this.hasEvicted = true;
          this.tolerate('evictedUnannounced');
          this.tally.add('keys evicted', await evict(stage, step, this.tolerate));
        });
      case 'lose':
        return stage.isAtEase && lose(stage, step.what);
      case 'migrate':
        return this.unheard(() => (stage.sites.subject as ClusterSite).migrate(step.tag));
      case 'replace':
        return this.unheard(async () => {
          const { program } = stage.sites.subject;
          const next = step.newer === undefined ? program : successorOf(program, step.newer);
          if (next !== program) this.tally.add('upgrades');
          if (step.by === 'restart') await onBoth(stage.sites, (site) => site.everywhere(['SAVE']));
          await onBoth(stage.servers, (site) =>
            step.by === 'restart' ? site.restart(next) : site.failOver(next),
          );
          await stage.resume();
        });
      case 'demote':
        return this.unheard(async () => {
          await onBoth(stage.servers, (site) => site.demote(stage.ownState));
          await stage.resume();
        });
      case 'promote':
        return this.unheard(async () => {});
    }
  }

  private async idle(seconds: number): Promise<void> {
    const { stage, tally } = this;
    const packedBefore = await stage.metric('packed_keys_total');
    await sleep(1000 * seconds);
    tally.add('keys packed in the background', (await stage.metric('packed_keys_total')) - packedBefore);
    tally.add('keys with a stay', await stage.metric('staying_keys'));
  }

  private async setUser(name: string, rules: string[]): Promise<void> {
    const losesChannels = this.stage.rulesOf(name)?.includes('&*') && !rules.includes('&*');
    await this.stage.setUser(name, rules);
    for (const [number, client] of [...this.clients]) {
      if (!losesChannels || client.profile.user !== name || !client.profile.tracking?.includes('BCAST'))
        continue;
      this.tolerate('lostChannels');
      await this.reconnect(number);
    }
  }

  private reconnect(number: number): Promise<Client> {
    this.clients.get(number)?.close();
    this.clients.delete(number);
    return this.clientOf(number);
  }

  /** Does something whose events and invalidations are not the same twice. Clients connect anew after it. */
  private async unheard(act: () => Promise<unknown>): Promise<void> {
    this.disconnect();
    await this.stage.ease();
    await act();
    await this.subscribe();
    for (const number of this.profiles.keys()) await this.clientOf(number);
  }

  private async subscribe(): Promise<void> {
    const { stage } = this;
    if (!stage.mode.events || this.subscribers) return;
    const protocol = stage.setup.tinyShards ? 2 : 3;
    this.subscribers = await stage.withRoom(() => Subscribers.open(stage.portsOf(1), protocol));
  }

  private async clientOf(number: number): Promise<Client> {
    const { stage } = this;
    const profile = this.profiles.get(number) ?? {};
    // A plan that has been shrunk may have lost the step that made the user.
    if (profile.user && !stage.rulesOf(profile.user))
      await stage.setUser(profile.user, ['~*', '&*', '+@all']);
    const client =
      this.clients.get(number) ??
      (await stage.withRoom(() => Client.open(stage.portsOf(profile.proxy), profile)));
    this.clients.set(number, client);
    return client;
  }

  private judge(client: Client, commands: Command[], replies: Reply[]): Promise<Exchange[]> {
    const { mode, isReplica } = this.stage;
    const { hasEvicted, tolerate } = this;
    const hasUser = client.profile.user !== undefined;
    return compare(commands, replies, client.both.oracle, {
      mode,
      isReplica,
      hasUser,
      hasEvicted,
      tolerate,
      reads: this.reads,
    });
  }

  private async send({ client: number, db, commands, amid }: Send): Promise<void> {
    const { stage } = this;
    if (amid && amid.kind !== 'rules') await stage.ease();
    const client = await this.clientOf(number);
    if (client.db !== db) {
      const select = [['SELECT', db]];
      const selected = await this.judge(client, select, await client.both.subject.ask(select));
      client.db = selected.length > 0 ? db : undefined;
    }
    if (commands.some((command) => nameOf(command) === 'SELECT')) client.db = undefined;
    const keys = keysIn(commands);
    const expiresFields = (command: Command) =>
      command.some((word) => /^H(P?EXPIRE|[GS]ETEX)/i.test(`${word}`));
    for (const key of keysIn(commands.filter(expiresFields))) this.swept.add(key);
    // A command that follows a SELECT of its step meets the keys of that database.
    const selected = commands.find((command) => nameOf(command) === 'SELECT')?.[1];
    if (number !== 0) await this.tally.meet(stage.sites, Number(selected ?? db), keys);
    const judge = (replies: Reply[], sent = commands) => this.judge(client, sent, replies);
    const exchanges = amid
      ? await sendAmid(amid, { stage, client, commands, judge, tolerate: this.tolerate })
      : await judge(await client.both.subject.ask(commands));
    this.tally.add('replies compared', exchanges.length);
    const { full, refusal, crowded } = stage.mode;
    const hardships = [full && 'full', refusal, crowded && 'crowded', stage.isReplica && 'replica'];
    for (const name of hardships.filter(Boolean)) this.tally.add(`commands while: ${name}`, commands.length);
    if (amid) this.tally.add(`steps: amid ${amid.kind}`);
    if (amid?.kind === 'loading' || amid?.kind === 'failover') return this.unheard(() => stage.resume());
    for (const key of keys) this.named[1].add(key);
    const reachesOthers = commands.flat().some((word) => /^(SORT|SWAPDB)/.test(`${word}`));
    const mayNotUnpack = full || refusal !== '' || stage.isReplica || amid?.kind === 'pause';
    const counted = commands.flatMap((words) => words.filter((_, at) => words[at - 1] === 'PFCOUNT'));
    const uncounted = mayNotUnpack ? counted.map(String) : [];
    if (uncounted.length > 0) this.tolerate('unstoredCount');
    await this.listen(reachesOthers, client, exchanges, uncounted);
  }

  /** Compares the events and invalidations since the last step. With `movesAny`, that may have moved any key. */
  private async listen(
    movesAny: boolean,
    sender?: Client,
    exchanges: Exchange[] = [],
    unchanged: string[] = [],
  ): Promise<void> {
    const { messagePatienceMs = MESSAGE_PATIENCE_MS } = this.options;
    const { setup, mode, hasExcluded } = this.stage;
    // Big collections that Redis may evict are unpacked in the background.
    const movesAll = movesAny || hasExcluded || setup.backgroundCompaction || mode.policy !== 'noeviction';
    const mayHaveMoved = (key: string) =>
      isInNamespace(key, setup) && (movesAll || [...this.named, this.swept].some((keys) => keys.has(key)));
    const isOverdue = (event: string): boolean => {
      const isFound = this.overdue.delete(event.replace(/@\d+__/, ''));
      if (isFound) this.tolerate('earlierExpiry');
      return isFound;
    };
    if (this.subscribers)
      this.tally.add('events compared', await this.subscribers.check(messagePatienceMs, isOverdue));
    for (const client of this.clients.values()) {
      if (!client.invalidations) continue;
      const own = client === sender ? exchanges : [];
      if (client.invalidations.excuseDeniedSorts(own)) this.tolerate('deniedSort');
      const { due, extra } = await client.invalidations.check(own, this.reads, unchanged, messagePatienceMs);
      this.tally.add('invalidations compared', due);
      const odd = extra.filter((key) => !mayHaveMoved(key));
      const detail = `tracking [${client.profile.tracking}] was told of ${JSON.stringify(odd)}`;
      if (odd.length > 0) throw new Finding('extra invalidation', detail, odd);
      if (extra.length > 0) this.tolerate('movedKey');
    }
  }

  private async expire(db: number, key: string, fields?: string[]): Promise<void> {
    const command = fields
      ? ['HPEXPIRE', key, BRIEF_LIFE_MS, 'FIELDS', fields.length, ...fields]
      : ['PEXPIRE', key, BRIEF_LIFE_MS];
    const { both } = await this.clientOf(0);
    const set = await onBoth(both, async (connection) => {
      await connection.call('SELECT', db);
      return String(await connection.call(...command));
    });
    (await this.clientOf(0)).db = db;
    assert.equal(set.subject, set.oracle, command.join(' '));
    if (!set.oracle.startsWith('1')) return;
    this.swept.add(key);
    const { events } = this.stage.mode;
    if (!/[Ax]/.test(events)) this.overdue.add(`__keyevent:expired ${key}`).add(`__keyspace:${key} expired`);
    await this.stage.pack();
    await sleep(BRIEF_LIFE_MS);
    await this.stage.pack();
    await onBoth(both, (connection) =>
      waitUntil('the key has expired', async () => (await connection.call('EXISTS', key)) === 0),
    );
  }

  async finish(): Promise<void> {
    const { stage } = this;
    this.disconnect();
    await stage.ease();
    this.tally.add('lookups', await stage.metric('lookups_total'));
    this.tally.add('lookups sent again', await stage.metric('second_lookups_total'));
    await audit(stage);
    if (this.options.skipsTools) return;
    await stage.pack();
    await stage.runTool('verify');
    await ejectAndCompare(stage);
  }

  disconnect(): void {
    for (const client of this.clients.values()) client.close();
    this.clients.clear();
    this.subscribers?.close();
    this.subscribers = undefined;
  }
}
