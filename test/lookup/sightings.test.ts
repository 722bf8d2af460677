import { expect, test } from 'vitest';
import { KIND_BITS, MAX_DETAIL, Seen, Sightings } from '../../src/lookup/sightings.js';

const idOf = (number: number) => Math.imul(number + 1, 0x9e3779b1);
const IN_LIST = Seen.firstLane + 3;

test('a sighting in a shard lasts, and the others lapse', () => {
  const sightings = new Sightings();
  sightings.note(idOf(0), IN_LIST, MAX_DETAIL);
  sightings.noteAt(idOf(1), Seen.plain, 0);
  sightings.noteAt(idOf(2), Seen.byEngine, 0);
  const at = (now: number) => [0, 1, 2, 3].map((number) => sightings.find(idOf(number), now));
  const inList = IN_LIST | (MAX_DETAIL << KIND_BITS);
  expect(at(15_000)).toEqual([inList, Seen.plain, Seen.byEngine, 0]);
  expect(at(16_000)).toEqual([inList, 0, Seen.byEngine, 0]);
  expect(at(60_000)).toEqual([inList, 0, 0, 0]);
  sightings.note(idOf(0), IN_LIST, MAX_DETAIL + 1);
  expect(at(60_000)).toEqual([0, 0, 0, 0]);
});

test('with too many keys it is crowded, keeps the newest, and in time starts again', () => {
  const sightings = new Sightings();
  const states = [sightings.isCrowded];
  let lost = 0;
  for (let number = 0; number < 4_500_000; number++) {
    sightings.note(idOf(number), IN_LIST, 0);
    if (sightings.find(idOf(number), 0) !== IN_LIST) lost++;
    if (sightings.isCrowded !== states.at(-1)) states.push(sightings.isCrowded);
  }
  expect([lost, states]).toEqual([0, [false, true, false]]);
});
