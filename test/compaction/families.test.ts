import { expect, test } from 'vitest';
import { Glob } from '../../dist/common/glob.js';
import { Families } from '../../dist/compaction/records/families.js';
import { builtInId } from '../../dist/engine/codings.js';
import { Items } from '../../dist/format/items.js';
import { ownRedis } from '../faults/fixtures.js';
import { asMember } from '../support/maintenance.js';

test('a key gets the built-in coding if another process has just deleted that of its family', async () => {
  await asMember((await ownRedis()).url, ['ns:*'], async (member) => {
    const id = `${builtInId('string')}abcdefghijk`;
    const family = `family:${builtInId('string')}4:ns:*`;
    await member.codings.put(0, { [id]: 'never read', [family]: JSON.stringify({ id }) });
    const families = await new Families(member, 0).load();
    const key = { key: 'ns:1', namespace: new Glob('ns:*'), type: 'string' as const, items: new Items() };
    expect(families.idFor(key)).toBe(id);
    await member.codings.delete(0, [id]);
    expect((await families.chosenFor(key)).id).toBe(builtInId('string'));
  });
});
