// A run of the net as plain data, so that it can be saved, shrunk and replayed.
import { showCommand } from '../support/differential/journal.js';
import type { Mode } from '../support/modes.js';
import type { ServerName } from '../support/programs.js';
import type { Command } from '../support/wire.js';

/** What holds for a whole run. */
export interface Setup {
  /** The server that the run starts on. By default, the one that all tests use. */
  server?: ServerName;
  cluster?: boolean;
  /** One by default, as with `workers`. */
  proxies?: number;
  workers?: number;
  tinyShards?: boolean;
  /** Lists and sorted sets are cut into segments of two or three entries. */
  tinySegments?: boolean;
  /** The namespace is `*`, so that no key is outside it. */
  packsEverything?: boolean;
  backgroundCompaction?: boolean;
  /** Codings are trained first. The built-in ones leave many of the longer collections plain. */
  trained?: boolean;
  /** The tests' function library is loaded on Redis itself, and not through a proxy. */
  loadsDirectly?: boolean;
}

/** How a client connects. One that no step has connected takes the defaults: the first proxy, RESP2 and no user. */
export interface Profile {
  proxy?: number;
  protocol?: 2 | 3;
  user?: string;
  /** It asks for `CLIENT ID`, which gives it a connection to Redis of its own. */
  ownsLink?: boolean;
  /** The words after `CLIENT TRACKING ON`. Under RESP2, a second connection gets the invalidations. */
  tracking?: string[];
}

/** Something that happens to Redis while a client's commands are under way, or just before. */
export type Upset =
  | { kind: 'pause'; of: 'WRITE' | 'ALL' }
  | { kind: 'loading' }
  | { kind: 'failover' }
  /** A replica stands still, and Redis begins to refuse writes before the client asks `WAIT` for its own. */
  | { kind: 'lag'; refusal: Mode['refusal'] }
  /** The client's user gets these rules on Redis itself, and no proxy is told. The step has one command. */
  | { kind: 'rules'; rules: string[] };

export interface Send {
  do: 'send';
  client: number;
  db: number;
  /** They go in one write. */
  commands: Command[];
  amid?: Upset;
}

export type Step =
  | Send
  | ({ do: 'connect'; client: number } & Profile)
  | { do: 'pack' }
  | { do: 'compact' }
  /** No client sends anything, so that pins lapse, the background packs, and a key that is written again earns a stay. */
  | { do: 'idle'; seconds: number }
  /** A proxy reloads its config with these `!` patterns, and the next steps meet the keys while they are unpacked. */
  | { do: 'exclude'; proxy: number; patterns: string[] }
  | ({ do: 'set' } & Partial<Mode>)
  | { do: 'user'; name: string; rules: string[] }
  /** Redis is left short of so many bytes under this policy, which then stays. */
  | { do: 'evict'; policy: string; bytes: number; lingers?: boolean }
  /** A key, or these fields that are all it has, is packed with a moment to live, and expires. */
  | { do: 'expire'; db: number; key: string; fields?: string[] }
  /** Redis comes back from its snapshot, or a replica takes its address. `newer` counts among the newer servers. */
  | { do: 'replace'; by: 'restart' | 'replica'; newer?: number }
  /** The proxies' Redis becomes a replica of another, or a primary again. */
  | { do: 'demote' | 'promote' }
  | { do: 'migrate'; tag: string }
  /** A key that many others depend on is deleted on Redis itself. */
  | { do: 'lose'; what: 'codings' | 'manifest' };

export interface Plan {
  setup: Setup;
  steps: Step[];
}

export function describeStep(step: Step): string {
  if (step.do !== 'send') {
    const { do: name, ...rest } = step;
    return Object.keys(rest).length > 0 ? `${name} ${JSON.stringify(rest)}` : name;
  }
  const amid = step.amid ? ` amid ${JSON.stringify(step.amid)}` : '';
  const commands = step.commands.map((command) =>
    showCommand(command, []).replace(/(?<=^| )"([\w:#{}.*-]+)"(?= |$)/g, '$1'),
  );
  return `client ${step.client}, db ${step.db}${amid}: ${commands.join('; ')}`;
}

export function describePlan({ setup, steps }: Plan): string {
  return [`setup ${JSON.stringify(setup)}`, ...steps.map(describeStep)].join('\n');
}
