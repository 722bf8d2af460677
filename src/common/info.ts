// Reads the text of INFO.

/** Empty for a field that the server does not give. */
export function infoField(info: string, name: string): string {
  return new RegExp(`^${name}:(.*)`, 'm').exec(info)?.[1] ?? '';
}

/** 0 for a field that the server does not give. */
export function infoNumber(info: string, name: string): number {
  return Number(infoField(info, name));
}

export const KEYSPACE_LINE = /^db(\d+):keys=(\d+),expires=(\d+)(.*)\r\n/gm;

/** Each database that holds a key. `rest` is what follows the two counts in its line. */
export function keyspaceOf(info: string): { db: number; keys: number; expires: number; rest: string }[] {
  return Array.from(info.matchAll(KEYSPACE_LINE), ([, db, keys, expires, rest]) => ({
    db: Number(db),
    keys: Number(keys),
    expires: Number(expires),
    rest,
  }));
}
