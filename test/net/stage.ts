// The servers and proxies of a run, and the mode that they are in.
import assert from 'node:assert/strict';
import { eventually, reload } from '../faults/helpers.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { AT_EASE, configurationOf, enterMode, type Mode, setCrowded, USUAL_MODE } from '../support/modes.js';
import type { LaunchOptions } from '../support/processes.js';
import { programOf } from '../support/programs.js';
import { freePort, HOST, type ProxyServer, runCli, startProxy } from '../support/servers.js';
import { ClusterSite, SingleServer, type Site } from '../support/sites.js';
import { type Command, connect, type WireClient } from '../support/wire.js';
import { PASSWORD } from './client.js';
import { type Both, onBoth } from './connection.js';
import { Finding } from './finding.js';
import { corpusOf, groupsOf, namespacesOf, PAYS_FOR_STORE, PROBE } from './keys.js';
import { LIBRARY, SCRIPTS } from './lua.js';
import type { Setup } from './plan.js';

/** What every user may do, so that it can be a client at all. */
const BASIC_RULES = ['+@connection', '+@transaction'];

export class Stage {
  readonly sites: Both<Site>;
  readonly proxies: ProxyServer[] = [];
  mode = USUAL_MODE;
  /** A connection to each worker of each proxy. Workers take new connections in turn. */
  keepers: WireClient[] = [];
  /** For some seconds after Redis has lost the engine's memory, nothing is packed. */
  isPacking = false;
  /** Some proxy has been told to leave keys plain, so the background may unpack them at any time. */
  hasExcluded = false;
  private readonly metricsUrls: string[] = [];
  private readonly users = new Map<string, string[]>();

  constructor(readonly setup: Setup) {
    const settings = [programOf(setup.server), setup.tinyShards === true] as const;
    this.sites = {
      subject: setup.cluster ? new ClusterSite(...settings) : new SingleServer(...settings),
      oracle: new SingleServer(...settings),
    };
  }

  /** The sites of a run that has no Cluster. */
  get servers(): Both<SingleServer> {
    return this.sites as Both<SingleServer>;
  }

  get isReplica(): boolean {
    return this.servers.oracle.isReplica;
  }

  private get launchOptions(): LaunchOptions {
    return { env: this.setup.tinySegments ? TINY_SEGMENTS : {} };
  }

  async start(): Promise<void> {
    const { proxies = 1, workers = 1, backgroundCompaction = false, cluster, loadsDirectly } = this.setup;
    await onBoth(this.servers, (site) => site.start(cluster));
    const { subject, oracle } = this.sites;
    const load = ['FUNCTION', 'LOAD', LIBRARY];
    const direct = [...oracle.admins, ...(loadsDirectly ? subject.admins : [])];
    for (const admin of direct) assert.equal(await admin.call(...load), 'net');
    const upstream = `redis://${HOST}:${subject.port}`;
    const config = { upstream, namespaces: namespacesOf(this.setup), workers, backgroundCompaction };
    while (this.proxies.length < proxies) {
      const http = `${HOST}:${await freePort()}`;
      this.proxies.push(await startProxy({ ...config, http }, this.launchOptions));
      this.metricsUrls.push(`http://${http}/metrics`);
    }
    // Connections go to the workers in turn, so each gets a keeper only if all of them listen by then.
    for (const proxy of this.proxies)
      await eventually(async () => assert.equal(proxy.logs().split('"msg":"listening"').length - 1, workers));
    await this.resume();
    if (!loadsDirectly) assert.equal(await this.keepers[0].call(...load), 'net');
    if (this.setup.trained) await this.train();
  }

  /** The codings outlast the keys that they are trained on, which the oracle never sees. */
  private async train(): Promise<void> {
    await this.untilPacking();
    const corpus = groupsOf(this.setup).flatMap(corpusOf);
    const keys = corpus.map(([, key]) => key);
    await this.keepers[0].callAll([...corpus, ['SHARDLET', 'PACK', ...keys], ['DEL', ...keys]]);
  }

  /** Resolves once the proxy has reloaded its config. */
  async setNamespaces(proxy: ProxyServer, namespaces: string[]): Promise<void> {
    const reloads = (): number => proxy.logs().split('"msg":"reloaded"').length;
    const before = reloads();
    reload(proxy, { namespaces });
    await eventually(async () => assert.ok(reloads() > before, 'the proxy has reloaded'));
  }

  exclude(proxy: number, patterns: string[]): Promise<void> {
    this.hasExcluded = true;
    const namespaces = [...namespacesOf(this.setup), ...patterns.map((pattern) => `!${pattern}`)];
    return this.setNamespaces(this.proxies[proxy % this.proxies.length], namespaces);
  }

  /** The sum of one of the proxies' metrics. */
  async metric(name: string): Promise<number> {
    const pages = await Promise.all(this.metricsUrls.map(async (url) => (await fetch(url)).text()));
    const line = new RegExp(`^shardlet_${name} (.*)`, 'm');
    return pages.reduce((sum, page) => sum + Number(line.exec(page)?.[1]), 0);
  }

  portsOf(proxy = 0): Both<number> {
    return { subject: this.proxies[proxy % this.proxies.length].port, oracle: this.sites.oracle.port };
  }

  /** Waits until every proxy serves, and gives new servers the users, scripts and mode of the old. */
  async resume(): Promise<void> {
    this.isPacking = false;
    await eventually(async () => {
      for (const keeper of this.keepers.splice(0)) keeper.close();
      for (const { port } of this.proxies) {
        for (let worker = 0; worker < (this.setup.workers ?? 1); worker++)
          this.keepers.push(await connect(port));
      }
      for (const keeper of this.keepers) assert.match(String(await keeper.call('DBSIZE')), /^\d+$/);
    });
    for (const [name, rules] of this.users) await this.setUser(name, rules);
    const loads = SCRIPTS.map((script) => ['SCRIPT', 'LOAD', script]);
    assert.deepEqual(await this.keepers[0].callAll(loads), await this.sites.oracle.admins[0].callAll(loads));
    await this.setMode({});
  }

  /** What replication does not carry to a new server. */
  get ownState(): Command[] {
    return [configurationOf(this.mode), ...[...this.users].map(([name, rules]) => userCommand(name, rules))];
  }

  /** A change that goes through a proxy applies there before the reply. Otherwise it would take a moment. */
  private async tellProxies(command: Command): Promise<void> {
    for (const keeper of this.keepers) assert.equal(await keeper.call(...command), 'OK', command.join(' '));
  }

  private get admins(): WireClient[] {
    return [...this.sites.subject.admins, ...this.sites.oracle.admins];
  }

  /** Runs something of the net's own, which needs new connections. */
  async withRoom<T>(act: () => Promise<T>): Promise<T> {
    if (this.mode.crowded) for (const admin of this.admins) await setCrowded(admin, false);
    const result = await act();
    if (this.mode.crowded) for (const admin of this.admins) await setCrowded(admin, true);
    return result;
  }

  setMode(changes: Partial<Mode>): Promise<void> {
    return this.withRoom(async () => {
      this.mode = { ...this.mode, ...changes };
      await Promise.all(this.admins.map((admin) => enterMode(admin, this.mode)));
      await this.tellProxies(configurationOf(this.mode));
    });
  }

  get isAtEase(): boolean {
    const { full, refusal, crowded } = this.mode;
    return !full && !refusal && !crowded && !this.isReplica;
  }

  async ease(): Promise<void> {
    if (this.isReplica) {
      await onBoth(this.servers, (server) => server.promote());
      await this.resume();
    }
    if (!this.isAtEase) await this.setMode(AT_EASE);
  }

  rulesOf(name: string): string[] | undefined {
    return this.users.get(name);
  }

  async setUser(name: string, rules: string[]): Promise<void> {
    this.users.set(name, rules);
    await onBoth(this.sites, (site) => site.everywhere(userCommand(name, rules)));
    await this.withRoom(() => this.tellProxies(['ACL', 'SETUSER', name]));
  }

  /** The databases that have keys. */
  async databases(): Promise<number[]> {
    const info = await this.sites.oracle.admins[0].call<string>('INFO', 'keyspace');
    return [...info.matchAll(/^db(\d+):/gm)].map(([, db]) => Number(db));
  }

  /** Packs all keys, through the first proxy alone, so that the others open no link for it. */
  async pack(): Promise<void> {
    if (!this.isAtEase) return;
    if (!this.isPacking) await this.untilPacking();
    const packs = (await this.databases()).flatMap((db) => [
      ['SELECT', db],
      ['SHARDLET', 'PACK'],
    ]);
    // Each gives up its pins first.
    for (const keeper of this.keepers.slice(1)) await keeper.call('SHARDLET', 'PACK', PROBE);
    const replies = await this.keepers[0].callAll([...packs, ['SELECT', 0]]);
    const failure = replies.find((reply) => String(reply).startsWith('-'));
    if (failure) throw new Finding('SHARDLET PACK fails', String(failure));
  }

  private async untilPacking(): Promise<void> {
    const [keeper] = this.keepers;
    for (const group of groupsOf(this.setup)) {
      const key = group.key('ns:', PROBE);
      await eventually(async () => {
        const [, , why] = await keeper.callAll([
          ['SET', key, PAYS_FOR_STORE],
          ['SHARDLET', 'PACK', key],
          ['SHARDLET', 'EXPLAIN', key],
        ]);
        assert.deepEqual(await this.sites.subject.ask(0, [['EXISTS', key]]), [0], `no key is packed: ${why}`);
      });
      await keeper.call('DEL', key);
    }
    this.isPacking = true;
  }

  async runTool(name: string, ...args: string[]): Promise<void> {
    const words = [name, '--config', this.proxies[0].configFile, ...args];
    const { code, stdout, stderr } = await runCli(words, this.launchOptions);
    if (code !== 0) throw new Finding(`shardlet ${name} fails`, (stdout + stderr).slice(-1500));
  }

  async stop(): Promise<void> {
    for (const keeper of this.keepers) keeper.close();
    await Promise.all([
      ...this.proxies.map((proxy) => proxy.kill()),
      onBoth(this.sites, (site) => site.stop()),
    ]);
  }
}

export function userCommand(name: string, rules: string[]): Command {
  return ['ACL', 'SETUSER', name, 'reset', 'on', `>${PASSWORD}`, ...rules, ...BASIC_RULES];
}
