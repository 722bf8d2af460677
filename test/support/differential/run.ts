// A differential run: seeded commands go through proxies and to an oracle, and every reply is compared.
import type { Command } from '../wire.js';
import type { Group, KeyMaker } from './dataset.js';
import { Draft } from './draft.js';
import { type Family, Generator, type Phase, SCRIPTS } from './generator.js';
import { Journal } from './journal.js';
import { Random } from './random.js';
import { nameOf } from './replies.js';
import { Twin } from './twin.js';

export { NAMESPACES } from './dataset.js';

const PHASES: Phase[] = ['grow', 'churn', 'shrink'];
const PHASE_COMMANDS = 2500;

export interface DifferentialOptions {
  /** A port for each of up to four clients: proxies in front of one empty Redis, configured with `NAMESPACES` or `*`. */
  proxyPorts: number[];
  /** An empty Redis of the same version. */
  oraclePort: number;
  seed: number;
  /** Phases of growth, churn and shrinkage take up to 2,500 commands each, in turn. */
  commands: number;
  protocol?: 2 | 3;
  /** False sends one command at a time. */
  pipelined?: boolean;
  makeKey?: KeyMaker;
  /** A Cluster needs `database`, `sortPatterns` and `undeclared` left out. */
  without?: Family[];
  /** The proxies run under TINY_SEGMENTS, so lists and sorted sets get most of the commands. */
  hasTinySegments?: boolean;
  /** With this, one client sends one command or transaction at a time, and it is called before each. */
  beforeEach?(commands: Command[]): Promise<void>;
  /** Called while no command is in flight. */
  afterPhase?(phase: Phase): Promise<void>;
}

class Run {
  private sent = 0;

  constructor(
    private readonly random: Random,
    private readonly generator: Generator,
    private readonly twins: Twin[],
  ) {}

  async phases({ commands, afterPhase, beforeEach, proxyPorts }: DifferentialOptions): Promise<void> {
    for (let count = 0; this.sent < commands; count++) {
      const phase = PHASES[count % PHASES.length];
      const end = Math.min(commands, this.sent + Math.min(PHASE_COMMANDS, commands / PHASES.length));
      while (this.sent < end) await (beforeEach ? this.stepwise(phase, beforeEach) : this.round(phase));
      await afterPhase?.(phase);
      if (phase === 'churn') await this.checkState(this.random.pick(this.twins));
      if (this.generator.has('database') && this.sent < commands) await this.upset(phase);
    }
    for (const port of new Set(proxyPorts)) await this.checkState(this.twins[proxyPorts.indexOf(port)]);
  }

  /** Either one client with every group, or all clients at once with the groups dealt out among them. */
  private async round(phase: Phase): Promise<void> {
    const { random, twins } = this;
    const { groups } = this.generator;
    if (random.chance(0.3)) {
      await random.pick(twins).exchange(this.batch(groups, phase, true));
      await this.converse(random.pick(twins), random.pick(groups));
      return;
    }
    const shift = random.below(twins.length);
    const share = (index: number) => groups.filter((_, at) => (at + shift) % twins.length === index);
    await Promise.all(twins.map((twin, index) => twin.exchange(this.batch(share(index), phase, false))));
  }

  private async stepwise(phase: Phase, before: (commands: Command[]) => Promise<void>): Promise<void> {
    const { random, generator } = this;
    const commands = generator.step(generator.groups[0], phase, true);
    // A transaction goes whole, and so does a random pick with the read that it is judged by.
    const isWhole = commands.some((command) => /^(MULTI|SELECT|\w*RAND\w+)$/.test(nameOf(command)));
    const twin = random.pick(this.twins);
    for (const part of isWhole ? [commands] : commands.map((command) => [command])) {
      await before(part);
      await twin.exchange(part);
    }
    this.sent += commands.length;
  }

  private batch(groups: Group[], phase: Phase, alone: boolean): Command[] {
    const { random, generator } = this;
    const commands = random.several(40, () => generator.step(random.pick(groups), phase, alone)).flat();
    this.sent += commands.length;
    return commands;
  }

  /** Exchanges in which a command depends on the reply before it. */
  private async converse(twin: Twin, group: Group): Promise<void> {
    const { random, generator } = this;
    const draft = new Draft(random, group, false);
    if (generator.has('hash')) await twin.checkScan(['HSCAN', draft.hash()], draft.scanOptions());
    if (generator.has('set')) await twin.checkScan(['SSCAN', draft.set()], draft.scanOptions());
    if (generator.has('keyspace') && random.chance(0.15)) {
      const type = random.maybe('TYPE', random.pick(['string', 'HASH', 'set', 'list', 'zset', 'stream']));
      await twin.checkScan(['SCAN'], [...draft.scanOptions(), ...type]);
    }
    if (generator.has('dump')) {
      const sparing = new Draft(random, group, true);
      const [source, destination] = [sparing.any(), sparing.any()];
      await twin.exchange(sparing.before);
      await twin.checkDump(source, destination, random.maybe('REPLACE'));
    }
  }

  /** One proxy voids what the others may have cached. */
  private async upset(phase: Phase): Promise<void> {
    const { random, twins } = this;
    await random.pick(twins).check(['SWAPDB', 0, 1]);
    await this.round('churn');
    await random.pick(twins).check(['SWAPDB', 0, 1]);
    if (phase === 'shrink' && random.chance(0.5)) {
      await this.checkState(random.pick(twins));
      await random.pick(twins).check([random.pick(['FLUSHDB', 'FLUSHALL'])]);
    }
  }

  private async checkState(twin: Twin): Promise<void> {
    await twin.checkDatabase();
    if (!this.generator.has('database')) return;
    await twin.check(['SELECT', 1]);
    await twin.checkDatabase();
    await twin.check(['SELECT', 0]);
  }
}

/** Throws at the first difference, with the seed, the command, both replies and the history of its keys. */
export async function runDifferential(options: DifferentialOptions): Promise<void> {
  const { seed, protocol, pipelined, makeKey = (prefix, name) => prefix + name } = options;
  const journal = new Journal(`seed ${seed}, `);
  const twins = await Promise.all(
    options.proxyPorts.map((port, index) =>
      Twin.connect(port, options.oraclePort, {
        protocol,
        pipelined,
        journal,
        name: `client ${index + 1}`,
      }),
    ),
  );
  try {
    const without = [...(options.without ?? [])];
    const [fieldExpiry] = await twins[0].oracle.call<unknown[]>('COMMAND', 'INFO', 'HEXPIRE');
    if (!fieldExpiry) without.push('fieldExpiry');
    const loads = without.includes('script') ? [] : SCRIPTS.map((script) => ['SCRIPT', 'LOAD', script]);
    const hashes = (await twins[0].check(...loads)) as string[];
    const random = new Random(seed);
    const generator = new Generator(random, makeKey, without, hashes, options.hasTinySegments);
    await new Run(random, generator, twins).phases(options);
  } finally {
    for (const twin of twins) twin.close();
  }
}
