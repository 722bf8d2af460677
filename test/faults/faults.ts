import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Random } from '../support/differential/random.js';
import { launch } from '../support/processes.js';
import { CLI, writeConfig } from '../support/servers.js';
import { connect, isError } from '../support/wire.js';
import { CHANGES } from './changes.js';
import { Corpus } from './corpus.js';
import { ask, eventually, reload, runTool } from './helpers.js';
import { NAMESPACES, PREFIXES, type Rig } from './rig.js';
import { Sample } from './sample.js';

/** Injects one fault and undoes what does not heal by itself. `serial` is unique in a run. */
export type Inject = (rig: Rig, random: Random, serial: number) => Promise<void>;

export interface Fault {
  kind: string;
  /** How many times it comes in a round. */
  share: number;
  inject: Inject;
}

const MAX_STALL_MS = 300;
const WRITES_PER_BURST = 30;
const LATEST_KILL = 24;
const MAX_KILL_ATTEMPTS = 10;

const stallLink: Inject = async (rig, random) => {
  const { relay } = random.pick(rig.sides);
  relay.stall(random.pick(['requests', 'replies'] as const));
  await sleep(random.below(MAX_STALL_MS));
  relay.resume();
};

/** With replies held back, commands have run unanswered: a proxy that sends them again doubles them. */
function cutAfterHolding(direction: 'requests' | 'replies'): Inject {
  return async (rig, random) => {
    const { relay } = random.pick(rig.sides);
    relay.stall(direction);
    await sleep(MAX_STALL_MS / 3);
    relay.cut();
  };
}

const tearLink: Inject = async (rig, random) => {
  const { relay } = random.pick(rig.sides);
  await new Promise((resolve) => {
    relay.onRequest = resolve;
    relay.tear();
  });
  relay.onRequest = undefined;
};

const flushScripts: Inject = async (rig, random) => {
  const { port } = random.pick([rig.redis, rig.survivor.proxy]);
  assert.deepEqual(await ask(port, [['SCRIPT', 'FLUSH']]), ['OK']);
};

const flushFunctions: Inject = async (rig) => {
  assert.deepEqual(await ask(rig.redis.port, [['FUNCTION', 'FLUSH']]), ['OK']);
};

/** Kills a proxy as it swaps plain keys for records. */
const killPacker: Inject = async (rig, random, serial) => {
  const corpus = new Corpus(`${PREFIXES[0]}packing${serial}:`, random);
  const { relay, proxy } = rig.victim;
  await corpus.write(rig.redis.port);
  let swaps = random.between(1, 3);
  relay.onRequest = (chunk) => {
    if (chunk.includes('packing.swap') && --swaps === 0) proxy.signal('SIGKILL');
  };
  await ask(proxy.port, [['SHARDLET', 'PACK', ...corpus.keys]]).catch(() => {});
  relay.onRequest = undefined;
  await rig.restartVictim();
  await checkAndRemove(rig, [corpus]);
};

/** Kills a proxy while it grows collections, which split every few writes. */
const killProxy: Inject = async (rig, random, serial) => {
  const sample = new Sample(`${PREFIXES[0]}growing${serial}:`);
  const { relay, proxy } = rig.victim;
  const client = await connect(proxy.port);
  const acknowledged = WRITES_PER_BURST * (2 + random.below(sample.writes.length / WRITES_PER_BURST - 3));
  for (let at = 0; at < acknowledged; at += WRITES_PER_BURST) {
    const replies = await client.pipeline(sample.writes.slice(at, at + WRITES_PER_BURST));
    assert.deepEqual(replies.filter(isError), []);
  }
  relay.onRequest = () => proxy.signal('SIGKILL');
  client.write(...sample.writes.slice(acknowledged));
  await proxy.exited;
  relay.onRequest = undefined;
  await rig.restartVictim();
  const written = await sample.written(rig.survivor.proxy.port);
  assert.ok(written >= acknowledged, `${acknowledged} writes were acknowledged, ${written} are there`);
  await sample.remove(rig.survivor.proxy.port);
};

/** Runs a tool and kills it at one of its calls into the engine. If it ends first, tries an earlier call. */
async function killTool(rig: Rig, random: Random, args: string[], prepare: () => Promise<void>) {
  let latest = LATEST_KILL;
  for (let attempt = 1; ; attempt++) {
    await prepare();
    const fatalCall = random.between(1, latest);
    const tool = await launch(process.execPath, [CLI, ...args]);
    let calls = 0;
    rig.toolRelay.onRequest = (chunk) => {
      if (/fcall/i.test(chunk.toString('latin1')) && ++calls === fatalCall) tool.signal('SIGKILL');
    };
    const { code, stderr } = await tool.exited;
    rig.toolRelay.onRequest = undefined;
    if (code === null) return;
    // A tool may refuse while a proxy has yet to reload. It may not crash.
    const mayRetry = attempt < MAX_KILL_ATTEMPTS && (code === 0 || /^shardlet: /m.test(stderr));
    assert.ok(mayRetry, `shardlet ${args[0]} exited with ${code} after ${calls} calls: ${stderr}`);
    if (code === 0) latest = Math.max(calls, 1);
  }
}

async function checkAndRemove(rig: Rig, samples: (Sample | Corpus)[]): Promise<void> {
  // They may go with the keys.
  await rig.noteCodings();
  for (const sample of samples) {
    for (const { proxy } of rig.sides) await sample.check(proxy.port);
    await sample.remove(rig.survivor.proxy.port);
  }
}

const killCompact: Inject = async (rig, random, serial) => {
  const config = writeConfig({ upstream: rig.toolRelay.url, namespaces: NAMESPACES });
  // Records that their family's coding suits badly, so that compaction retrains and recodes.
  const corpus = new Corpus(`${PREFIXES[0]}stale${serial}-`, random);
  await corpus.write(rig.survivor.proxy.port);
  await corpus.pack(rig.survivor.proxy.port, rig.countPlain);
  const samples: Sample[] = [];
  await killTool(rig, random, ['compact', '--config', config], async () => {
    // Written around the proxies, so that compaction has something to take in.
    const sample = new Sample(`${PREFIXES[0]}plain${serial}.${samples.length}:`);
    samples.push(sample);
    await sample.write(rig.redis.port);
  });
  await runTool('compact', config);
  await checkAndRemove(rig, [...samples, corpus]);
};

const killEject: Inject = async (rig, random, serial) => {
  const [kept, ejected] = NAMESPACES;
  const config = writeConfig({ upstream: rig.toolRelay.url, namespaces: [kept] });
  const listEverywhere = (namespaces: string[]) => {
    for (const { proxy } of rig.sides) reload(proxy, { namespaces });
  };
  const sample = new Sample(`${PREFIXES[1]}packed${serial}:`);
  const corpus = new Corpus(`${PREFIXES[1]}records${serial}:`, random);
  const { port } = rig.survivor.proxy;
  await killTool(rig, random, ['eject', '--config', config, ejected], async () => {
    listEverywhere(NAMESPACES);
    await eventually(async () => {
      await sample.remove(port);
      await sample.write(port);
      await ask(port, [['SHARDLET', 'PACK', sample.hash]]);
      assert.ok(await sample.isPacked(rig.redis.port), `${ejected} is packed again`);
    });
    await corpus.write(port);
    await corpus.pack(port, rig.countPlain);
    await rig.noteCodings();
    listEverywhere([kept]);
  });
  await sample.check(port);
  await corpus.check(port);
  await runTool('eject', config, ejected);
  await sample.check(rig.redis.port);
  await corpus.check(rig.redis.port);
  listEverywhere(NAMESPACES);
  await checkAndRemove(rig, [sample, corpus]);
};

/** Those that start processes are slow, so they are rarer. */
export const FAULTS: Fault[] = [
  { kind: 'proxy killed during splits', share: 1, inject: killProxy },
  { kind: 'proxy killed while packing', share: 1, inject: killPacker },
  { kind: 'compact killed', share: 1, inject: killCompact },
  { kind: 'eject killed', share: 1, inject: killEject },

  { kind: 'link cut, requests lost', share: 2, inject: cutAfterHolding('requests') },
  { kind: 'link cut, replies lost', share: 3, inject: cutAfterHolding('replies') },
  { kind: 'link cut inside a request', share: 2, inject: tearLink },
  { kind: 'link stalled', share: 1, inject: stallLink },
  { kind: 'SCRIPT FLUSH', share: 1, inject: flushScripts },
  { kind: 'FUNCTION FLUSH', share: 2, inject: flushFunctions },
  ...CHANGES,
];

export const FAULTS_A_ROUND = FAULTS.reduce((sum, { share }) => sum + share, 0);
