// Loading the function library. All members of one roster run the same library, so a release never replaces one that
// another release is using.
import { Failure, messageOf } from '../common/failure.js';
import { LIBRARY, MEMBERS_FUNCTION, STORAGE_FORMAT } from '../format/names.js';
import type { Primary } from '../upstream/topology.js';
import { library } from './bundle.js';
import { isDenied, isReplyError, needsSync } from './errors.js';
import { lacking } from './requirements.js';
import { describeMembers } from './roll-call.js';

/** The lists that the libraries of earlier releases expect in a heartbeat. */
const EMPTY_LISTS = { known: [], wanted: [], barred: [], registered: [], tables: [], codings: [] };

/** Another release's library is in use, and replacing it would break the proxies that use it. */
export class OtherRelease extends Failure {}

export function refuseNewerFormat(format: number): void {
  if (format <= STORAGE_FORMAT) return;
  throw new Failure(
    `This Redis holds storage format ${format}, and this Shardlet reads up to ${STORAGE_FORMAT}. Upgrade Shardlet.`,
  );
}

/** The source of the library that the server has, if it has one. */
async function readLibrary({ control, name }: Primary): Promise<string | undefined> {
  const [found] = (await control
    .call('FUNCTION', 'LIST', 'LIBRARYNAME', LIBRARY, 'WITHCODE')
    .catch((error) => {
      throw isDenied(error) ? lacking(name, ['FUNCTION']) : error;
    })) as string[][];
  return found?.[found.indexOf('library_code') + 1];
}

/**
 * Asks another release's library who is on its roster. The one question that every release understands is a heartbeat
 * in JSON that leaves at once. Release 2.0.0 adopts the settings in it, so they must be the true ones.
 */
async function membersOfOther({ control }: Primary, memberId: string, settings: object): Promise<string[]> {
  const question = JSON.stringify({ ...EMPTY_LISTS, settings, leaving: true });
  try {
    const answer = (await control.call('FCALL', MEMBERS_FUNCTION, 0, memberId, 'sync', question)) as string;
    // Lua writes an empty list to JSON as an object.
    return Object.values<{ id: string }>(JSON.parse(answer).others).map(({ id }) => id);
  } catch (error) {
    if (!needsSync(messageOf(error))) throw error;
    return [];
  }
}

function adviceOn(problem: string): string {
  if (problem.startsWith('READONLY')) return ' Run this release of Shardlet against its primary first.';
  return problem.startsWith('OOM') ? ' Raise maxmemory by a megabyte, or free as much.' : '';
}

/** Loads the library unless the server has it. `readSettings` is called only if the server has another release's. */
export async function install(
  primary: Primary,
  memberId: string,
  readSettings: () => Promise<object>,
): Promise<void> {
  const { control, name } = primary;
  const present = await readLibrary(primary);
  refuseNewerFormat(Number(/^-- format (\d+) /m.exec(present ?? '')?.[1] ?? 0));
  if (present === library) return;
  const users = present ? await membersOfOther(primary, memberId, await readSettings()) : [];
  if (users.length > 0) {
    const members = await describeMembers(control, users);
    throw new OtherRelease(
      `Another release of Shardlet is using ${name}. Stop it first: ${members.join(', ')}.`,
    );
  }
  try {
    await control.call('FUNCTION', 'LOAD', ...(present ? ['REPLACE'] : []), library);
  } catch (error) {
    const problem = messageOf(error);
    if (!isReplyError(error) || /^(BUSY|LOADING)/.test(problem)) throw error;
    // Another proxy has loaded it first.
    if (problem.includes('already exists')) return;
    throw new Failure(`Cannot load Shardlet's function library into ${name}: ${problem}${adviceOn(problem)}`);
  }
}
