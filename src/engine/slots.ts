import slotOf from 'cluster-key-slot';
import type { Bytes } from '../common/bytes.js';
import { PHYSICAL_PREFIX } from './names.js';

const tags: number[] = [];
let nextTag = 0;

/** A key of the slot that no client can name and that holds nothing between commands. */
export function keyInSlot(slot: number): Bytes {
  for (; tags[slot] === undefined; nextTag++) tags[slotOf(String(nextTag))] ??= nextTag;
  return `${PHYSICAL_PREFIX}{${tags[slot]}}scratch`;
}
