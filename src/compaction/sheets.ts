import type { Bytes } from '../common/bytes.js';
import type { Sheet } from '../engine/calls/compaction.js';
import { type Entry, PAGE_BYTES } from '../format/sizes.js';
import type { Location, Pass } from './pass.js';
import type { SheetPlan } from './planner.js';
import { describe, SHARDS_PART, sampleStore, shareFor, walk } from './sample.js';
import { cellsOf, fitsCell, idOf, MAX_WORD_BYTES, maxWordsOf } from './sheet-plan.js';

/** A page is made when it saves this much more than it costs, and dissolved when it costs this much more. */
const MARGIN = 1.25;
/** Pages beyond these wait for the next pass, so that the count takes bounded memory. */
const MAX_PAGES_COUNTED = 65_536;
const MAX_WORDS_WATCHED = 16_384;
const PAGES_A_STEP = 16;

/** What one planned sheet would take from the shards, page by page, and the words that it needs for that. */
class PageCount {
  readonly words: Set<Bytes>;
  private readonly seenOnce = new Set<Bytes>();
  private readonly counts = new Map<number, number>();

  constructor(readonly plan: SheetPlan) {
    this.words = new Set(plan.sheet?.words);
  }

  /** The entries at which a page costs what they would cost in shards. */
  get breakEven(): number {
    return PAGE_BYTES / this.plan.meanCost;
  }

  get payingPages(): number[] {
    return [...this.counts].filter(([, count]) => count >= this.breakEven * MARGIN).map(([page]) => page);
  }

  /** Returns whether the field has this sheet's shape. */
  add({ field, value }: Entry): boolean {
    const { layout } = this.plan;
    const id = idOf(layout, field);
    if (id === undefined) return false;
    if (layout.kind === 'word') this.watch(value);
    const page = Math.floor(id / cellsOf(layout));
    const count = this.counts.get(page) ?? 0;
    if (fitsCell(layout, this.words, value) && (count > 0 || this.counts.size < MAX_PAGES_COUNTED))
      this.counts.set(page, count + 1);
    return true;
  }

  /** A value becomes a word when it comes again. */
  private watch(value: Bytes): void {
    if (this.words.has(value) || this.words.size >= maxWordsOf(this.plan.layout)) return;
    if (this.seenOnce.size === MAX_WORDS_WATCHED) this.seenOnce.clear();
    if (this.seenOnce.delete(value)) this.words.add(value);
    else if (value.length <= MAX_WORD_BYTES) this.seenOnce.add(value);
  }
}

/** Adds the sheet, words and pages that pay. Returns the sheet's id. */
async function build(pass: Pass, location: Location, count: PageCount): Promise<number | undefined> {
  const { plan, words, payingPages } = count;
  if (!plan.sheet && payingPages.length === 0) return undefined;
  const sheet =
    plan.sheet?.id ?? (await pass.write(location, 'maintenance.refine_sheets.add', { layout: plan.layout }));
  if (sheet === undefined) return undefined;
  const fresh = [...words].slice(plan.sheet?.words.length);
  if (fresh.length > 0)
    await pass.write(location, 'maintenance.refine_sheets.learn', {
      sheet,
      words: fresh,
      most: maxWordsOf(plan.layout),
    });
  for (let at = 0; at < payingPages.length; at += PAGES_A_STEP) {
    await pass.write(location, 'maintenance.refine_sheets.addPages', {
      sheet,
      numbers: payingPages.slice(at, at + PAGES_A_STEP),
    });
  }
  return sheet;
}

/** Dissolves a sheet's pages that have fewer than `least` entries. */
async function dissolve(pass: Pass, location: Location, sheet: number, least: number): Promise<void> {
  for (let from: number | undefined = 0; from !== undefined && !pass.postponed; ) {
    const reply: { found?: number[]; next?: number } = await pass.call(
      location,
      'maintenance.survey.sparsePages',
      {
        sheet,
        from,
        least,
      },
    );
    for (const number of reply.found ?? [])
      await pass.repeat(location, 'maintenance.refine_sheets.dissolve', { sheet, number });
    from = reply.next;
  }
}

/** The plan for a new sheet in the place of an old one. It learns its vocabulary from the entries that there are now. */
function renewed({ layout: { before, after, digits, kind, width, base }, meanCost }: SheetPlan): SheetPlan {
  return { layout: { before, after, digits, kind, width, base }, meanCost };
}

/** Brings a store's entries onto the pages that pay, and off those that do not. An `outdated` sheet goes in any case. */
export async function refineSheets(
  pass: Pass,
  location: Location,
  label: string,
  outdated?: Sheet,
): Promise<void> {
  const store = await describe(pass, location);
  if (!store) return;
  // Eviction could take the list of a sheet's pages, which scans need, and leave the pages.
  const mayPage = location.engine.view.eviction !== 'all';
  const sample = await sampleStore(pass, location, store, shareFor(store.count));
  if (sample.loose.length + store.sheets.length === 0) return;
  const planned = mayPage ? await pass.planner.call('planSheets', sample, store.sheets, store.table) : [];
  const plans = planned.map((plan) => (outdated && plan.sheet?.id === outdated.id ? renewed(plan) : plan));
  if (plans.length + store.sheets.length === 0) return;

  const counts = plans.map((plan) => new PageCount(plan));
  const isKept = (sheet: Sheet): boolean => plans.some((plan) => plan.sheet?.id === sheet.id);
  const noteCounted = pass.phase(`counting ${label}`, store.count);
  for await (const { entries, seen } of pass.ahead(
    walk(pass, location, store.sheets.every(isKept) ? SHARDS_PART : 0),
  )) {
    for (const entry of entries) counts.some((count) => count.add(entry));
    noteCounted(seen);
  }
  const built = new Map<number | undefined, PageCount>();
  for (const count of counts) built.set(await build(pass, location, count), count);
  for (const sheet of (await describe(pass, location))?.sheets ?? []) {
    const mustGo = sheet.retired || !mayPage || sheet.id === outdated?.id;
    if (mustGo) await dissolve(pass, location, sheet.id, cellsOf(sheet) + 1);
  }
  const advance = pass.phase(`paging ${label}`, store.count);
  for (let from: number | undefined = 0; from !== undefined; ) {
    const before = pass.changed;
    from = await pass.write(location, 'maintenance.refine_sheets.fill', { from });
    advance(pass.changed - before);
  }
  for (const [sheet, { breakEven }] of built) {
    if (sheet !== undefined) await dissolve(pass, location, sheet, breakEven / MARGIN);
  }
  await pass.write(location, 'maintenance.refine_sheets.prune', {});
}
