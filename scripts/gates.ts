// Fails if code goes round a gate, which is the one function that enforces a safety rule. The architecture page lists them.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

interface Gate {
  /** The rule, and what to call instead. */
  advice: string;
  /** Matches a line of code that does what only the gate may do. */
  pattern: RegExp;
  /** The folder that is searched. */
  within: string;
  /** The files in which the pattern may stand. */
  only: string[];
}

const GATES: Gate[] = [
  {
    advice:
      'Redis meets only pinned keys. Ask node.gate for a permit, which also keeps and releases the pins.',
    pattern:
      /new Permit\(|\bpins\.(hold\(|live\b)|\b(start|stop)Using\(|\.lend\(|\.users(\+\+|--| [-+]?= \d)/,
    within: 'src',
    only: [
      'src/links/pins/gate.ts',
      'src/links/pins/permit.ts',
      'src/links/pins/pins.ts',
      'src/links/pins/ticket.ts',
      'src/links/question.ts',
      'src/links/reply-queue.ts',
    ],
  },
  {
    advice: 'Redis meets only pinned keys. Send a command that has none with Link.tell or sendAlone.',
    pattern: /\bNO_KEYS\b/,
    within: 'src',
    only: [
      'src/links/link.ts',
      'src/links/pins/permit.ts',
      // The first takes only the type Keyless, the second has just counted the keys, and the third sends channels.
      'src/router/commands/send.ts',
      'src/router/routing/route.ts',
      'src/router/client/subscribing.ts',
    ],
  },
  {
    advice: "Redis meets only pinned keys. Call keyless, or withoutKeys for a client's command.",
    pattern: /\bvouchedKeyless\(|\bas Keyless\b/,
    within: 'src',
    only: [
      'src/links/keyless.ts',
      'src/router/commands/send.ts',
      // Redis only checks these: under ACL DRYRUN, as a SORT of a key that no client can name, and from a subscriber.
      'src/router/access/access.ts',
      'src/router/routing/dispatch.ts',
      // These write only to a key that no client can name.
      'src/router/commands/wait.ts',
      'src/router/transactions/rehearsal.ts',
    ],
  },
  {
    advice: 'Redis meets only pinned keys. The gate checks the lease and split slots when it gives a permit.',
    pattern: /\bleaseUntil\b|\bsplitSlots\b/,
    within: 'src/router',
    only: [],
  },
  {
    advice: 'No namespace begins to pack beside a direct client. Admission looks for one first.',
    pattern: /namespaces\.admit\(/,
    within: 'src',
    only: ['src/engine/admission.ts'],
  },
  {
    advice: 'A pinned key is never packed. Ask namespaces.mayPack; only a ticket changes the pins.',
    pattern: /pinned\.(plain|big)\[[^\]]+\] *=[^=]|tickets\.pin\(/,
    within: 'lua',
    only: ['lua/entry/pins.lua', 'lua/entry/tickets.lua'],
  },
  {
    advice:
      'A migrating slot is left alone, and a changed state is saved. Open a store through storage.stores, which sees to both.',
    pattern: /'state'|states\.(en|de)code\(|context\.stores\b.*[^=~]=[^=]/,
    within: 'lua',
    only: ['lua/storage/stores.lua', 'lua/storage/states.lua', 'lua/context.lua'],
  },
  {
    advice:
      'A changed state is saved. Assign to it, since storage.snapshots would miss a key that rawset adds.',
    pattern: /\brawset\(/,
    within: 'lua',
    only: ['lua/storage/snapshots.lua'],
  },
  {
    advice:
      'A changed state is saved. Call stores.closeAll, which saves the open stores before it drops them.',
    pattern: /context\.reset\(/,
    within: 'lua',
    only: ['lua/storage/stores.lua', 'lua/context.lua', 'lua/entry/library.lua'],
  },
  {
    advice:
      'Only garbage is deleted. Call storage.garbage, which deletes a store only if there is a reason to.',
    pattern: /stores\.(delete|unlist)\(|\.discarded\b[^=~<>]*=[^=]*\btrue/,
    within: 'lua',
    only: ['lua/storage/garbage.lua', 'lua/storage/stores.lua'],
  },
  {
    advice:
      "Only garbage is deleted. Only code that has just seen a client's command remove the head may say so, or the operator.",
    pattern: /garbage\.discard(Orphan)?\(/,
    within: 'lua',
    only: [
      'lua/storage/garbage.lua',
      'lua/storage/collections.lua',
      'lua/commands/generic.lua',
      'lua/maintenance/discard.lua',
    ],
  },
  {
    advice: 'Only garbage is deleted. Background work deletes no key by itself: call storage.garbage.',
    pattern: /call\('(DEL|UNLINK)'/,
    within: 'lua/maintenance',
    // One evicts, as the policy allows, and the other makes keys anew.
    only: ['lua/maintenance/eviction.lua', 'lua/maintenance/relocate.lua'],
  },
  {
    advice:
      'A move never loses the value. Only a step of moves.run, or storage.drafts, gives a key its new form.',
    pattern: /records\.write\(|call\('(RENAME|COPY|XGROUP)'/,
    within: 'lua',
    only: [
      'lua/storage/drafts.lua',
      'lua/storage/heads.lua',
      'lua/storage/keys.lua',
      'lua/storage/lanes.lua',
      'lua/storage/records.lua',
      'lua/maintenance/relocate.lua',
    ],
  },
  {
    advice:
      'A move never loses the value. An entry is removed only as the last step of moves.run, or because it has been deleted, has expired or is evicted.',
    pattern: /entries\.remove\b|keys\.removePacked\(|shards\.erase\b/,
    within: 'lua',
    only: [
      'lua/storage/entries.lua',
      'lua/storage/keys.lua',
      'lua/storage/remainders.lua',
      'lua/storage/shards.lua',
      'lua/storage/stubs.lua',
      'lua/commands/generic.lua',
      'lua/commands/members.lua',
      'lua/maintenance/audit.lua',
      'lua/maintenance/eviction.lua',
    ],
  },
  {
    advice: "A changed state is saved when the call ends. To save it sooner, give the move a 'point' step.",
    pattern: /stores\.save\b/,
    within: 'lua',
    // These others are about to write entries that could not be read by the saved state.
    only: [
      'lua/storage/stores.lua',
      'lua/storage/moves.lua',
      'lua/storage/records.lua',
      'lua/storage/shards.lua',
      'lua/maintenance/refine.lua',
    ],
  },
  {
    advice:
      'The proxy knows its server. Use engine.dialect, which KnownServer.learn reads again from each new process.',
    pattern: /\breadDialect\(|(redis|valkey)_version/,
    within: 'src',
    // The topology only refuses a server that is too old, and analyze only reads, once.
    only: [
      'src/engine/known-server.ts',
      'src/engine/server-settings.ts',
      'src/upstream/topology.ts',
      'src/analyze/server.ts',
    ],
  },
  {
    advice: 'The proxy knows its server. Use ServerCommands, which reads the commands of each new process.',
    pattern: /\bCatalog\.(read|of)\(|\bbuiltInCommands\(/,
    within: 'src',
    only: ['src/router/hub/server-commands.ts', 'src/rewrite/built-in-commands.ts'],
  },
  {
    advice:
      'The proxy knows its server. Only Membership sends a heartbeat, which names the process that it is for.',
    pattern: /'entry\.heartbeat\.sync'/,
    within: 'src',
    only: ['src/engine/membership.ts', 'src/engine/calls/server.ts'],
  },
  {
    advice:
      'The engine is called in one encoding. Declare the call in src/engine/calls, and use Engine.call.',
    pattern: /\bcallFunction\(/,
    within: 'src',
    only: ['src/format/names.ts', 'src/engine/calls/table.ts', 'src/engine/bundle.ts'],
  },
  {
    advice:
      'A move never loses the value. Call Verified.encode, which decodes and compares, or sizeOf for a length alone.',
    pattern: /(?<!Verified)\.encode\(|\bas VerifiedBytes\b/,
    within: 'src',
    // The last two only count what they encode.
    only: ['src/format/verified.ts', 'src/format/codings/coding.ts', 'src/format/codings/train.ts'],
  },
  {
    advice:
      'The runner sets the pace of background work. Give it a Job, and await the pace that it hands you.',
    pattern: /\bthrottle\(/,
    within: 'src',
    // `analyze` reads a server that no proxy runs on.
    only: ['src/app/background/runner.ts', 'src/maintenance/pace.ts', 'src/analyze/reader.ts'],
  },
  {
    advice:
      "A client's script unpacks a key only if it may write and should not give up. Call unpacking.unpack.",
    pattern: /keys\.(unpack|locateUnpacked)/,
    within: 'lua/scripts',
    only: ['lua/scripts/unpacking.lua'],
  },
];

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const COMMENT = /^\s*(--|\/\/|\/?\*)/;

function matchesOf({ pattern, within }: Gate): { file: string; line: number }[] {
  return readdirSync(join(ROOT, within), { recursive: true, encoding: 'utf8' })
    .filter((name) => /\.(lua|ts)$/.test(name))
    .map((name) => join(within, name))
    .flatMap((file) =>
      readFileSync(join(ROOT, file), 'utf8')
        .split('\n')
        .flatMap((text, index) =>
          pattern.test(text) && !COMMENT.test(text) ? [{ file, line: index + 1 }] : [],
        ),
    );
}

function problemsOf(gate: Gate): string[] {
  const matches = matchesOf(gate);
  // After a rename, a pattern that no longer matches its own gate would pass everything.
  const stale = gate.only.filter((allowed) => !matches.some(({ file }) => file === allowed));
  return [
    ...stale.map((file) => `${file} no longer matches ${gate.pattern}. Update scripts/gates.ts.`),
    ...matches
      .filter(({ file }) => !gate.only.includes(file))
      .map(({ file, line }) => `${file}:${line}: ${gate.advice}`),
  ];
}

const problems = GATES.flatMap(problemsOf);
for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
