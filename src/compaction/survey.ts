import type { Engine } from '../engine/engine.js';
import { printable } from '../maintenance/display.js';
import { refOf, stepsOver } from '../maintenance/places.js';
import type { Pass, Surveyed } from './pass.js';

/** The stores of the namespaces that are packing: those of their small keys, and their big collections. */
export async function* survey(pass: Pass, engines: Engine[]): AsyncGenerator<Surveyed> {
  for (const engine of engines) {
    const request = { patterns: engine.view.packing };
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
): Promise<Surveyed[]> {
  const stores: Surveyed[] = [];
  for await (const store of survey(pass, engines)) if (isWanted(store)) stores.push(store);
  return stores;
}
