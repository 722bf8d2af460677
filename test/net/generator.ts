// Makes the plan of a seed: rounds of commands, with keys packed and the mode changed in between.
import type { Group } from '../support/differential/dataset.js';
import { Draft } from '../support/differential/draft.js';
import { Random } from '../support/differential/random.js';
import { SEGMENT_MENUS, withoutNegativeOffset } from '../support/differential/segmented.js';
import { AT_EASE, EVENT_FLAGS, EVICTION_POLICIES } from '../support/modes.js';
import type { ServerName } from '../support/programs.js';
import type { Command } from '../support/wire.js';
import { Commands, DATABASES } from './commands.js';
import { groupsOf, SMALL_TYPES, TAGS } from './keys.js';
import type { Plan, Profile, Send, Setup, Step, Upset } from './plan.js';
import { drawTraits, type Trait } from './traits.js';

const ROUNDS = 36;
/** Client 0 writes the data, and is never changed. */
const CLIENTS = [1, 2, 3];

const ON_SEGMENTS = SEGMENT_MENUS.flatMap(({ everyday, rare }) => [...everyday, ...rare]);

const TRACKING = ['', '', 'NOLOOP', 'OPTIN', 'OPTOUT', 'BCAST', 'BCAST', 'BCAST NOLOOP', 'BCAST PREFIX ns:'];

/** A new user has no channels. */
const RULES = [
  '~* &* +@all',
  '~* +@all',
  '~* &* +@all -@dangerous',
  '~* +@read +@write +@scripting',
  '~* &* +@all -set -hset -sadd -zadd -rpush -pexpireat',
  '~* &* +@all -@scripting',
  '~* +@read +@scripting',
  '~ns:* ~out:* +@all',
  '~ns:* ~id:* ~doc:* ~out:* &* +@all',
  '%R~* ~*id:* ~*small* +@all',
  '~*id:* +@all (~*,+@read,+sort)',
  '+@scripting (~*small*,+@all) (~*id:*,~*doc:*,+@string,+@keyspace)',
].map((text) => text.split(' ').map((rule) => rule.replaceAll(',', ' ')));

/** The command that writes a plain key of each type, which unpacking needs and the client's own command may not. */
const WRITERS = { hash: 'hset', set: 'sadd', zset: 'zadd', list: 'rpush' };

/** None of these matches the net's own keys. */
const EXCLUSIONS = ['*id:*', '*doc:1*', '*small-*', '*hash#*', '*set#*', '*list#*', '*bits#*', '*spare#*'];

/** How long until a key that is written again earns a stay, and until the background has packed those that have none. */
const IDLE_SECONDS = { untilStay: 4, untilPacked: 10 };

/** These take seconds, so a run has only so many of each. */
const MOST: Partial<Record<Trait, number>> = {
  restart: 1,
  failover: 1,
  loading: 1,
  replica: 1,
  compaction: 2,
  exclusions: 2,
  loss: 2,
  cluster: 2,
  idling: 1,
};

class Generator {
  readonly steps: Step[] = [];
  private readonly groups: Group[];
  private readonly profiles = new Map<number, Profile>();
  private readonly changes = new Map<Trait, number>();

  constructor(
    private readonly random: Random,
    private readonly traits: Trait[],
    private readonly setup: Setup,
  ) {
    this.groups = groupsOf(setup);
  }

  private readonly has = (trait: Trait): boolean => this.traits.includes(trait);

  private get hasSegments(): boolean {
    return this.has('tiny segments') || this.has('long sequences');
  }

  run(rounds: number): void {
    const { random } = this;
    this.fill(1);
    for (const client of CLIENTS) this.connect(client);
    // No key has earned a stay yet, so the background packs all that have been written.
    if (this.has('idling')) {
      this.add({ do: 'idle', seconds: IDLE_SECONDS.untilPacked });
      random.several(4, () => this.round(false));
    }
    for (let round = 0; round < rounds; round++) {
      if (round > 1 && random.chance(0.5)) this.change();
      if (round % 8 === 7) this.fill(0.3);
      this.round();
    }
  }

  private add(...steps: Step[]): void {
    this.steps.push(...steps);
  }

  private commands(group = this.random.pick(this.groups)): Commands {
    return new Commands(this.random, group, this.has);
  }

  private fill(share: number): void {
    for (const db of this.has('databases') ? DATABASES : [0]) {
      for (const group of this.groups) {
        const commands = this.commands(group).fill(db === 0 ? share : share / 2);
        if (db === 0 && this.has('long sequences')) commands.push(...this.commands(group).lengthen());
        this.add({ do: 'send', client: 0, db, commands });
      }
    }
  }

  private round(packs = this.random.chance(0.8)): void {
    if (packs) this.add({ do: 'pack' });
    this.add(...this.random.several(5, () => this.send()));
    if (this.hasSegments) this.random.several(3, () => this.onSegments(packs));
  }

  private onSegments(packs: boolean): void {
    const { random } = this;
    const commands = new Commands(random, random.pick(this.groups), this.has, ON_SEGMENTS).any();
    if (packs) this.add({ do: 'pack' });
    this.add(this.send(commands));
  }

  private send(commands = this.commands().any(), client = this.random.pick(CLIENTS)): Send {
    const { random } = this;
    const db = this.has('databases') && random.chance(0.25) ? random.pick(DATABASES) : 0;
    const option = this.profiles.get(client)?.tracking?.find((word) => word.startsWith('OPT'));
    const caching: Command[] = option
      ? random.maybe(['CLIENT', 'CACHING', option === 'OPTIN' ? 'YES' : 'NO'])
      : [];
    const sent = this.hasSegments ? commands.map(withoutNegativeOffset) : commands;
    return { do: 'send', client, db, commands: [...caching, ...sent] };
  }

  private connect(client: number, changes: Profile = {}): void {
    const { random, has } = this;
    const profile: Profile = {
      proxy: random.below(this.setup.proxies ?? 1),
      protocol: random.pick([2, 3] as const),
    };
    if (random.chance(0.3)) profile.ownsLink = true;
    if (has('tracking') && (client === 1 || random.chance(0.3)))
      profile.tracking = random.pick(TRACKING).split(' ').filter(Boolean);
    if (has('users') && random.chance(0.7)) profile.user = `user${client}`;
    Object.assign(profile, changes);
    if (profile.user) this.add({ do: 'user', name: profile.user, rules: random.pick(RULES) });
    this.profiles.set(client, profile);
    this.add({ do: 'connect', client, ...profile });
  }

  private change(): void {
    const isLeft = (trait: Trait): boolean => (this.changes.get(trait) ?? 0) < (MOST[trait] ?? ROUNDS);
    const choices = this.traits.filter((trait) => this.scenes[trait] && isLeft(trait));
    if (choices.length === 0 || this.random.chance(0.1)) {
      this.connect(this.random.pick(CLIENTS));
      return;
    }
    const trait = this.random.pick(choices);
    this.changes.set(trait, (this.changes.get(trait) ?? 0) + 1);
    this.scenes[trait]?.();
  }

  /** Redis turns something down for a few rounds. Keys are packed first, as they may not be meanwhile. */
  private hardship(enter: Step, leave: Step = { do: 'set', ...AT_EASE }, extra: Step[] = []): void {
    this.add({ do: 'pack' }, enter, ...extra);
    this.random.several(3, () => this.round(false));
    this.add(leave);
  }

  private amid(upset: Upset): void {
    let send = this.send();
    // Replication does not carry scripts, and the oracle of a Cluster does not fail over.
    const needsScript = ({ commands }: Send): boolean =>
      commands.some(([name]) => /^EVALSHA/.test(`${name}`));
    while (upset.kind === 'failover' && needsScript(send)) send = this.send();
    this.add({ do: 'pack' }, { ...send, amid: upset });
  }

  private replace(by: 'restart' | 'replica'): void {
    const { random } = this;
    this.add({ do: 'pack' }, { do: 'replace', by, ...(random.chance(0.7) && { newer: random.below(6) }) });
    this.round(false);
  }

  /** A user who could do anything loses one right, and at once moves a key of the type that the right is for. */
  private revoke(): void {
    const { random } = this;
    const client = random.pick(CLIENTS);
    const user = `user${client}`;
    if (!this.profiles.get(client)?.user) this.connect(client, { user });
    const group = random.pick(this.groups);
    const type = random.pick(SMALL_TYPES);
    const small = random.pick(group.small[type]);
    const { key } = small;
    const filling = new Draft(random, group, false).filling(type, small);
    const right = random.chance(0.7)
      ? WRITERS[type]
      : random.pick(['pexpireat', 'del', 'rename', 'fcall', 'type']);
    const command = [random.pick(['RENAME', 'RENAME', 'COPY']), key, random.pick(group.spares)];
    const amid: Upset = { kind: 'rules', rules: [...RULES[0], `-${right}`] };
    this.add({ do: 'send', client: 0, db: 0, commands: [['DEL', key], filling] });
    this.add({ do: 'user', name: user, rules: RULES[0] }, { do: 'pack' });
    this.add({ do: 'send', client, db: 0, commands: [command], amid });
  }

  private expire(): void {
    const { random } = this;
    const group = random.pick(this.groups);
    if (this.has('newer commands') && random.chance(0.4)) {
      const [key] = group.spares;
      this.add({
        do: 'send',
        client: 0,
        db: 0,
        commands: [
          ['DEL', key],
          ['HSET', key, 'a', 1, 'b', 2],
        ],
      });
      this.add({ do: 'expire', db: 0, key, fields: ['a', 'b'] });
      return;
    }
    const collections = [...Object.values(group.small).flat(), ...group.hashes, ...group.sets];
    const key = random.pick([random.pick(collections).key, random.pick(random.pick(group.strings).members)]);
    this.add(this.send([['EXISTS', key]]), { do: 'expire', db: 0, key });
  }

  /** The same commands come again after each pause, and only the proxies' own background packs their keys. */
  private idle(): void {
    const sends = Array.from({ length: 12 }, () => this.send());
    this.add(
      ...sends,
      ...Object.values(IDLE_SECONDS).flatMap((seconds): Step[] => [{ do: 'idle', seconds }, ...sends]),
    );
    this.random.several(3, () => this.round(false));
  }

  private exclude(): void {
    const { random } = this;
    const proxy = random.below(this.setup.proxies ?? 1);
    const patterns = [...new Set(random.several(3, () => random.pick(EXCLUSIONS)))];
    this.add({ do: 'pack' }, { do: 'exclude', proxy, patterns });
    random.several(4, () => this.round());
    if (random.chance(0.8)) this.add({ do: 'exclude', proxy, patterns: [] });
  }

  private readonly scenes: Partial<Record<Trait, () => void>> = {
    cluster: () => this.add({ do: 'pack' }, { do: 'migrate', tag: this.random.pick(TAGS) }),
    compaction: () => this.add({ do: 'compact' }),
    idling: () => this.idle(),
    exclusions: () => this.exclude(),
    expiry: () => this.expire(),
    loss: () =>
      this.add({ do: 'pack' }, { do: 'lose', what: this.random.pick(['codings', 'manifest'] as const) }),
    events: () =>
      this.add({ do: 'set', events: this.random.chance(0.15) ? '' : this.random.pick(EVENT_FLAGS) }),
    tracking: () => this.connect(1),
    full: () => this.hardship({ do: 'set', full: true }),
    refusals: () => {
      const { random } = this;
      const refusal = random.pick(['NOREPLICAS', 'MISCONF'] as const);
      if (this.has('cluster') || random.chance(0.85)) return this.hardship({ do: 'set', refusal });
      const commands = [['SET', random.pick(this.groups[0].strings[0].members), 1]];
      this.add(
        { do: 'pack' },
        { do: 'send', client: random.pick(CLIENTS), db: 0, commands, amid: { kind: 'lag', refusal } },
      );
    },
    replica: () => this.hardship({ do: 'demote' }, { do: 'promote' }),
    pauses: () => this.amid({ kind: 'pause', of: this.random.pick(['WRITE', 'ALL'] as const) }),
    loading: () => this.amid({ kind: 'loading' }),
    restart: () => this.replace('restart'),
    failover: () => (this.has('cluster') ? this.amid({ kind: 'failover' }) : this.replace('replica')),
    eviction: () => {
      const { random } = this;
      const policy = random.chance(0.25) ? 'volatile-lru' : random.pick(EVICTION_POLICIES);
      if (random.chance(0.2)) return this.add({ do: 'set', policy: random.pick([policy, 'noeviction']) });
      const bytes = random.pick([1, 2000, 10_000, 40_000, 200_000]);
      this.add({ do: 'pack' }, { do: 'evict', policy, bytes, ...(random.chance(0.3) && { lingers: true }) });
      // A key that is missing in the other database may now have been evicted, which the engine has to allow for.
      if (this.has('databases'))
        this.add(...random.several(3, () => this.send(this.commands().acrossDatabases())));
      this.round(false);
      this.fill(0.5);
    },
    users: () => {
      const { random } = this;
      if (random.chance(0.5)) return this.revoke();
      this.add({ do: 'user', name: `user${random.pick(CLIENTS)}`, rules: random.pick(RULES) });
    },
    maxclients: () => {
      // The last proxy has opened the fewest links, so it is the likeliest to need one more.
      const client = this.random.pick(CLIENTS);
      this.connect(client, { ownsLink: true, proxy: (this.setup.proxies ?? 1) - 1 });
      const crossings = this.has('databases') ? [0, 1].map(() => this.commands().crossing()) : [];
      const sends = crossings.map((commands) => this.send(commands, client));
      this.hardship({ do: 'set', crowded: true }, undefined, sends);
    },
  };
}

export interface Choices {
  server?: ServerName;
  without?: readonly Trait[];
  rounds?: number;
}

/** The steps depend on the seed alone, and not on the server. */
export function planOf(
  seed: number,
  { server, without = [], rounds = ROUNDS }: Choices = {},
): Plan & { traits: Trait[] } {
  const random = new Random(seed);
  const traits = drawTraits(random, without);
  const setup: Setup = {
    server,
    cluster: traits.includes('cluster'),
    proxies: random.chance(traits.includes('maxclients') ? 0.8 : 0.4) ? 2 : 1,
    workers: random.chance(0.12) ? 2 : 1,
    tinyShards: random.chance(0.5),
    tinySegments: traits.includes('tiny segments'),
    packsEverything: random.chance(0.25),
    backgroundCompaction: traits.includes('idling') || (traits.includes('compaction') && random.chance(0.6)),
    loadsDirectly: random.chance(0.5),
  };
  const generator = new Generator(random, traits, setup);
  generator.run(rounds);
  return { setup: { ...setup, trained: random.chance(0.8) }, steps: generator.steps, traits };
}
