import { formatCount } from '../common/format.js';
import { spelledOut } from '../common/namespace.js';
import type { VerifyStep } from '../engine/calls/inspection.js';
import type { StoreRef, StoreSummary } from '../engine/calls/stores.js';
import type { Member } from '../engine/member.js';
import type { Coding } from '../format/codings/coding.js';
import { printable, quoted } from './display.js';
import { refOf } from './places.js';
import { codingOf, decodeRecord } from './records.js';
import { REPAIRED_THINGS } from './repair.js';
import { findStrays } from './strays.js';
import { StalledSlot, Tour } from './tour.js';
import { type Code, LEFT_BY_EVICTION, PROBLEMS, type Problem, type Verdict } from './verdict.js';
import { memoryOf } from './weigh.js';

const MIGRATION_PATIENCE_MS = 2000;
const MAX_ENTRIES_IN_A_SHARD = 512;
const MAX_WALKS = 3;
const STUBS = 's';

interface Walk {
  outcome: 'sound' | 'moving' | 'more' | 'fewer';
  entries: number;
  counted: number;
}

function placeOf({ db, slot }: StoreRef): string {
  return slot === undefined ? `database ${db}` : `slot ${slot}${db > 0 ? ` of database ${db}` : ''}`;
}

function describeStore(store: StoreSummary): string {
  return `${store.kind === 'strings' ? 'small keys' : store.kind} ${quoted(store.kind === 'strings' ? spelledOut(store.owner) : store.owner)} in ${placeOf(store)}`;
}

class Verifier {
  readonly verdict: Verdict = { ok: true, stores: 0, entries: 0, orphans: 0, problems: [], notes: [] };
  private readonly tour: Tour;
  private readonly findings = new Map<string, Problem & { ifEvicted: 'all' | 'volatile' | undefined }>();
  private readonly missingCodings = new Set<string>();
  private readonly stalled = new Set<number>();
  private wasLatelyAllKeys = false;

  constructor(private readonly member: Member) {
    this.tour = new Tour(member, MIGRATION_PATIENCE_MS);
  }

  async run(onProgress: (done: number, total: number) => void): Promise<Verdict> {
    const { member, tour, verdict } = this;
    const patterns = member.served.map((glob) => glob.pattern);
    const stores = await tour.stores(patterns, ({ slot }) => this.stalled.add(slot));
    for (const store of tour.broken) {
      const name =
        store.pattern === undefined ? 'a collection' : `small keys ${quoted(spelledOut(store.pattern))}`;
      const detail = store.missing || store.isLost ? undefined : printable(store.problem);
      this.report(
        store.missing ? 'missing' : store.isLost ? 'lost' : 'unreadable',
        `${name} in ${placeOf(store)}`,
        detail,
      );
    }
    for (const [index, store] of stores.entries()) {
      onProgress(index, stores.length);
      if (store.isAside) this.report('headless', describeStore(store));
      else verdict[store.orphan ? 'orphans' : 'stores']++;
      if (store.orphan || this.stalled.has(store.slot ?? -1)) continue;
      await this.checkStore(store).catch((error) => {
        if (!(error instanceof StalledSlot)) throw error;
        this.stalled.add(error.slot);
      });
    }
    await this.checkStrays();
    await this.checkCopies();
    for (const slot of this.stalled) verdict.notes.push(`Slot ${slot} is migrating, and was not checked.`);
    await this.conclude();
    return verdict;
  }

  private async checkStrays(): Promise<void> {
    for (const { key, db, verdict: code, keys = [key], count = 1 } of await findStrays(this.member)) {
      for (const named of keys) this.report(code, `key ${quoted(named)} in database ${db}`);
      if (count > keys.length)
        this.verdict.notes.push(
          `More values set aside in database ${db}: ${formatCount(count - keys.length)}.`,
        );
    }
  }

  /** What is lost for good shows in the stores that need it. */
  private async checkCopies(): Promise<void> {
    for (const engine of this.member.engines) {
      const { findings, mayHaveEvictedAny } = await engine.call('maintenance.repair.check', {
        isThorough: true,
      });
      this.wasLatelyAllKeys ||= mayHaveEvictedAny;
      for (const { db, what, outcome, pattern } of findings) {
        const where = `${REPAIRED_THINGS[what]}${pattern ? ` of ${quoted(spelledOut(pattern))}` : ''} in database ${db}`;
        if (outcome === 'restored') this.report('mendable', where);
      }
    }
  }

  private report(code: Code, where: string, detail?: string, ifEvicted?: 'all' | 'volatile'): void {
    this.findings.set(`${where} ${code}`, {
      code,
      where,
      message: detail ? `${PROBLEMS[code]} (${detail})` : PROBLEMS[code],
      ifEvicted: LEFT_BY_EVICTION.includes(code) ? 'all' : ifEvicted,
    });
  }

  /** Redis may have evicted keys under an earlier policy, or before a restart. */
  private async conclude(): Promise<void> {
    const { member, verdict } = this;
    const policies = member.engines.map(({ view }) => view.eviction);
    const hasEvicted = (await Promise.all(member.engines.map(memoryOf))).some(({ evicted }) => evicted > 0);
    const all =
      policies.includes('all') || (hasEvicted && (this.wasLatelyAllKeys || !policies.includes('volatile')));
    const mayBeEvicted = { all, volatile: all || policies.includes('volatile') };
    for (const { ifEvicted, ...problem } of this.findings.values()) {
      if (!(ifEvicted && mayBeEvicted[ifEvicted])) verdict.problems.push(problem);
    }
    const excused = this.findings.size - verdict.problems.length;
    if (excused > 0) verdict.notes.push(`Traces of eviction, which are not damage: ${formatCount(excused)}.`);
    verdict.ok = verdict.problems.length === 0;
  }

  private async step(
    store: StoreSummary,
    part?: string | number,
    at = 0,
    isRetry = false,
  ): Promise<VerifyStep> {
    const step = await this.tour.at(store.slot, (engine) =>
      engine.call('maintenance.verify.step', { ...refOf(store), part, at }),
    );
    for (const code of Object.keys(step.found ?? {}) as Code[]) {
      // Eviction may take some of a namespace's small keys, but a big key must be whole or gone.
      this.report(
        code,
        describeStore(store),
        undefined,
        code === 'lostPage' && store.kind === 'strings' ? 'all' : undefined,
      );
    }
    for (const key of step.shadowed ?? [])
      this.report('shadowed', `key ${quoted(key)} in database ${store.db}`);
    for (const record of step.records ?? []) {
      const coding = await this.codingOf(store, record.coding);
      // Compaction may have recoded the record since, and deleted its coding.
      if (!coding && !isRetry) return this.step(store, part, at, true);
      if (!coding) this.report('coding', describeStore(store));
      else if (!decodeRecord(coding, record)) this.report('record', describeStore(store));
    }
    return step;
  }

  private async codingOf({ db, slot }: StoreRef, id: string): Promise<Coding | undefined> {
    if (this.missingCodings.has(id)) return undefined;
    const coding = await this.tour.at(slot, () => codingOf(this.member, db, id));
    if (!coding) this.missingCodings.add(id);
    return coding;
  }

  private async checkStore(store: StoreSummary): Promise<void> {
    for (const part of (await this.step(store)).parts ?? []) {
      // Compaction can upset one walk without a trace, so only a mismatch that stays is damage.
      let walk = await this.walk(store, part);
      for (let walks = 1; walks < MAX_WALKS && walk.outcome !== 'sound'; walks++)
        walk = await this.walk(store, part);
      const { outcome, entries, counted } = walk;
      if (part !== STUBS) this.verdict.entries += entries;
      if (outcome === 'moving') {
        this.verdict.notes.push(
          `Compaction is changing ${describeStore(store)}, so a count was not checked.`,
        );
      } else if (outcome !== 'sound') {
        const detail = `${formatCount(counted)} counted, ${formatCount(entries)} found`;
        const evictedUnder = part === 'x' || part === 'e' ? 'volatile' : 'all';
        const mayBeEvicted = outcome === 'fewer' && store.kind === 'strings';
        this.report('count', describeStore(store), detail, mayBeEvicted ? evictedUnder : undefined);
      }
    }
  }

  /** Checks a lane or a sheet, and compares its entries with its count. */
  private async walk(store: StoreSummary, part: string | number): Promise<Walk> {
    const first = await this.step(store, part);
    let { entries, fields, overdue } = first;
    let [last, resizes, moved] = [first, 0, false];
    while (last.next !== undefined) {
      const step = await this.step(store, part, last.next);
      entries += step.entries;
      fields += step.fields;
      overdue ||= step.overdue;
      resizes += Math.abs(step.shards - last.shards);
      moved ||= step.version !== first.version || step.churn < last.churn;
      last = step;
    }
    if (last.gone) return { outcome: 'sound', entries: 0, counted: 0 };
    const ending = (outcome: Walk['outcome']): Walk => ({ outcome, entries, counted: last.count });
    // Each segment has been compared with its own count.
    if (part === 'segments') return ending('sound');
    // Stubs come and go with no mark in the manifest but their count.
    if (part === STUBS && last.count !== first.count) return ending('sound');
    if (moved) return ending('moving');

    // Each entry that clients add raises the churn, and a split or merge can take a shard past the walk.
    const slack = last.churn - first.churn + resizes * MAX_ENTRIES_IN_A_SHARD;
    const isStill = slack === 0 && last.count === first.count && last.statedFields === first.statedFields;
    const extraFields = isStill ? fields - (last.statedFields ?? fields) : 0;
    if (entries > first.count + slack || extraFields > 0) return ending('more');
    return ending((entries < last.count - slack || extraFields < 0) && !overdue ? 'fewer' : 'sound');
  }
}

/** Reads all packed data and checks it against its manifests. It writes nothing. */
export function verify(member: Member, onProgress: (done: number, total: number) => void): Promise<Verdict> {
  return new Verifier(member).run(onProgress);
}
