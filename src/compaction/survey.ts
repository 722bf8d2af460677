import type { Engine } from '../engine/engine.js';
import { printable } from '../maintenance/display.js';
import { refOf, stepsOver } from '../maintenance/places.js';
import type { Pass, Surveyed } from './pass.js';

/** A namespace that no config lists is served, but does not pack. Its records still need their codings. */
type Scope = 'packing' | 'served';

/** The stores of the small keys of these namespaces, and the big collections of those that are packing. */
export async function* survey(
  pass: Pass,
  engines: Engine[],
  scope: Scope = 'packing',
): AsyncGenerator<Surveyed> {
  for (const engine of engines) {
    const request = { patterns: engine.view[scope] };
    for await (const step of stepsOver(engine, 'maintenance.survey.list', request, pass.options.pace)) {
      pass.hasMissedStores ||= step.skipped.length > 0;
      // A collection that is listed and has no manifest is the sweeper's to deal with.
      for (const { problem, missing } of step.broken) if (!missing) pass.skips.note(printable(problem));
      for (const stats of step.found) yield { location: { engine, ref: refOf(stats) }, stats };
    }
  }
}

export async function surveyAll(
  pass: Pass,
  engines: Engine[],
  isWanted: (store: Surveyed) => boolean,
  scope?: Scope,
): Promise<Surveyed[]> {
  const stores: Surveyed[] = [];
  for await (const store of survey(pass, engines, scope)) if (isWanted(store)) stores.push(store);
  return stores;
}

/** Whether compaction may change a store. */
export function isPacking({ location, stats }: Surveyed): boolean {
  return stats.pattern === undefined || location.engine.view.packing.includes(stats.pattern);
}
