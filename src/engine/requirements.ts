import { Failure } from '../common/failure.js';
import { PHYSICAL_PREFIX } from '../format/names.js';
import type { Caller } from './caller.js';
import { isDenied } from './errors.js';

/** The commands that lua/ cannot do without. Redis judges only a whole call, so those at index N take N arguments. */
const BY_ARGUMENTS = [
  'DBSIZE',
  `BITCOUNT BITFIELD DEL DUMP EXISTS GET HGETALL HKEYS HLEN HRANDFIELD LLEN LPOP MGET PERSIST PEXPIRETIME PTTL
   RPOP SCAN SCARD SMEMBERS SRANDMEMBER STRLEN TYPE UNLINK XINFO|GROUPS XLEN ZCARD ZRANDMEMBER`,
  `BITPOS COPY HDEL HEXISTS HGET HMGET HSCAN HSTRLEN LINDEX LPOS LPUSH MSET PEXPIREAT RENAME RPUSH SADD SET
   SISMEMBER SREM SSCAN ZRANK ZREM ZSCAN ZSCORE`,
  `GETRANGE HSET LRANGE LREM LSET LTRIM SETRANGE XGROUP|CREATE ZADD ZCOUNT ZLEXCOUNT ZRANGE ZRANGEBYSCORE
   ZREMRANGEBYRANK`,
  'XADD',
];
const ON_A_CLUSTER = ['CLUSTER|INFO', 'CLUSTER|COUNTKEYSINSLOT', 'CLUSTER|GETKEYSINSLOT'];

/** Each command's name, and a call of it for Redis to judge. */
function requiredCommands(clustered: boolean): { name: string; words: string[] }[] {
  return [BY_ARGUMENTS, clustered ? ON_A_CLUSTER : []].flatMap((table) =>
    table.flatMap((names, count) =>
      names.split(/\s+/).map((name) => ({
        name: name.replace('|', ' '),
        words: [...name.split('|'), ...Array(count).fill(PHYSICAL_PREFIX)],
      })),
    ),
  );
}

export function lacking(server: string, commands: string[]): Failure {
  return new Failure(
    `Shardlet needs commands that Redis at ${server} lacks or denies to its user: ${commands.join(', ')}.`,
  );
}

/** Throws unless the library can run all that it needs. Returns the id of the Redis process that was asked. */
export async function checkRequirements(caller: Caller, clustered: boolean): Promise<string> {
  const { control, name } = caller.primary;
  // Without TIME, the library could not even say what is missing.
  await control.time().catch((error) => {
    throw isDenied(error) ? lacking(name, ['TIME']) : error;
  });
  const request = { commands: requiredCommands(clustered) };
  const { runId, missing } = await caller.send('entry.server.identify', request).catch((error) => {
    throw isDenied(error) && /fcall/i.test(error.message) ? lacking(name, ['FCALL']) : error;
  });
  if (missing.length > 0) throw lacking(name, missing);
  return runId;
}
