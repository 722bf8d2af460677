// What COMMAND would say, for a Redis 7.0 or 7.2 that blocks it.
import type { Dialect } from '../engine/server-settings.js';
import type { CommandInfo } from './command.js';

/**
 * `[flags and categories] name:arity:keys ...`. A command of a type has its key first, unless it says otherwise.
 * Keys start at an index or after `KEYWORD@index`. Then `#` is a count of keys, and `..last/step%share` is a range.
 */
const REDIS_7_0 = `
  [] acl:-2 asking:1 client:-2 cluster:-2 cluster|countkeysinslot:3 cluster|getkeysinslot:4 cluster|info:2
    cluster|keyslot:3 cluster|links:2 cluster|myid:2 cluster|nodes:2 cluster|shards:2 cluster|slots:2 command:-1
    command|count:2 command|docs:-2 command|getkeys:-4 command|getkeysandflags:-4 command|info:-2 command|list:-2
    config:-2 dbsize:1 dump:2:1 echo:2 exists:-2:1..-1 expiretime:2:1 function:-2 latency:-2 lolwut:-1 memory:-2
    memory|doctor:2 memory|malloc-stats:2 memory|purge:2 memory|stats:2 memory|usage:-3:2 module:-2 object:-2
    object|encoding:3:2 object|freq:3:2 object|idletime:3:2 object|refcount:3:2 pexpiretime:2:1 ping:-1 pttl:2:1
    publish:3 pubsub:-2 pubsub|channels:-2 pubsub|numpat:2 pubsub|numsub:-2 pubsub|shardchannels:-2
    pubsub|shardnumsub:-2 randomkey:1 readonly:1 readwrite:1 scan:-2 script:-2 select:2 slowlog:-2 time:1
    touch:-2:1..-1 ttl:2:1 type:2:1 xgroup:-2 xinfo:-2 xinfo|consumers:4:2 xinfo|groups:3:2 xinfo|stream:-3:2
    xlen:2:1 xpending:-3:1 xrange:-4:1 xrevrange:-4:1
  [@dangerous] cluster|addslots:-3 cluster|addslotsrange:-4 cluster|bumpepoch:2 cluster|count-failure-reports:3
    cluster|delslots:-3 cluster|delslotsrange:-4 cluster|failover:-2 cluster|flushslots:2 cluster|forget:3
    cluster|meet:-4 cluster|replicas:3 cluster|replicate:3 cluster|saveconfig:2 cluster|set-config-epoch:3
    cluster|setslot:-4 cluster|slaves:3 info:-1 keys:2 lastsave:1 slowlog|get:-2 slowlog|len:2 slowlog|reset:2
  [@hash] hexists:3 hget:3 hgetall:2 hkeys:2 hlen:2 hmget:-3 hrandfield:-2 hscan:-3 hstrlen:3 hvals:2
  [@list] lindex:3 llen:2 lpos:-3 lrange:4
  [@set] scard:2 sdiff:-2:1..-1 sinter:-2:1..-1 sintercard:-3:1# sismember:3 smembers:2 smismember:-3 srandmember:-2
    sscan:-3 sunion:-2:1..-1
  [@set @dangerous] sort_ro:-2
  [@sortedset] geodist:-4 geohash:-2 geopos:-2 georadius_ro:-6 georadiusbymember_ro:-5 geosearch:-7 zcard:2 zcount:4
    zdiff:-3:1# zinter:-3:1# zintercard:-3:1# zlexcount:4 zmscore:-3 zrandmember:-2 zrange:-4 zrangebylex:-4
    zrangebyscore:-4 zrank:3 zrevrange:-4 zrevrangebylex:-4 zrevrangebyscore:-4 zrevrank:3 zscan:-3 zscore:3
    zunion:-3:1#
  [@string] bitcount:-2 bitfield_ro:-2 bitpos:-3 get:2 getbit:3 getrange:4 lcs:-3:1..1 mget:-2:1..-1 pfcount:-2:1..-1
    strlen:2 substr:4
  [@string @dangerous] pfselftest:1:
  [blocking] xread:-4:STREAMS@1..-1%2
  [no_auth noscript] auth:-2 hello:-1 quit:-1 reset:1
  [no_multi noscript @dangerous] psync:-3 save:1 shutdown:-1 sync:1
  [noscript] acl|cat:-2 acl|genpass:-2 acl|whoami:2 client|caching:3 client|getname:2 client|getredir:2 client|id:2
    client|info:2 client|reply:3 client|setname:3 client|tracking:-3 client|trackinginfo:2 discard:1 eval:-3:2#
    eval_ro:-3:2# evalsha:-3:2# evalsha_ro:-3:2# exec:1 fcall:-3:2# fcall_ro:-3:2# function|dump:2 function|kill:2
    function|list:-2 function|stats:2 multi:1 psubscribe:-2 punsubscribe:-1 script|debug:3 script|exists:-3
    script|flush:-2 script|kill:2 script|load:3 subscribe:-2 unsubscribe:-1 unwatch:1 wait:3 watch:-2:1..-1
  [noscript @dangerous] acl|deluser:-3 acl|dryrun:-4 acl|getuser:3 acl|list:2 acl|load:2 acl|log:-2 acl|save:2
    acl|setuser:-3 acl|users:2 bgrewriteaof:1 bgsave:-1 client|kill:-3 client|list:-2 client|no-evict:3
    client|pause:-3 client|unblock:-3 client|unpause:2 cluster|reset:-2 config|get:-3 config|resetstat:2
    config|rewrite:2 config|set:-4 debug:-2 failover:-1 latency|doctor:2 latency|graph:3 latency|histogram:-2
    latency|history:3 latency|latest:2 latency|reset:-2 module|list:2 module|load:-3 module|loadex:-3 module|unload:3
    monitor:1 replconf:-1 replicaof:3 role:1 slaveof:3
  [noscript not_key] ssubscribe:-2:1..-1 sunsubscribe:-1:1..-1
  [not_key] spublish:3:1
  [write] del:-2:1..-1 expire:-3:1 expireat:-3:1 move:3:1 persist:2:1 pexpire:-3:1 pexpireat:-3:1 rename:3:1,2
    renamenx:3:1,2 unlink:-2:1..-1 xack:-4:1 xautoclaim:-6:1 xclaim:-6:1 xdel:-3:1 xgroup|delconsumer:5:2
    xgroup|destroy:4:2 xgroup|setid:-5:2 xtrim:-4:1
  [write @dangerous] flushall:-1 flushdb:-1 migrate:-6:3,KEYS@-2..-1 swapdb:3
  [write @hash] hdel:-3
  [write @list] lmpop:-4:1# lpop:-2 lrem:4 ltrim:4 rpop:-2
  [write @set] smove:4:1,2 spop:-2 srem:-3
  [write @sortedset] zmpop:-4:1# zpopmax:-2 zpopmin:-2 zrem:-3 zremrangebylex:4 zremrangebyrank:4 zremrangebyscore:4
  [write @string] getdel:2 getex:-2
  [write blocking] xreadgroup:-7:STREAMS@4..-1%2
  [write blocking @list] blmpop:-5:2#
  [write blocking @sortedset] bzmpop:-5:2#
  [write blocking noscript @list] blpop:-3:1..-2 brpop:-3:1..-2
  [write blocking noscript @sortedset] bzpopmax:-3:1..-2 bzpopmin:-3:1..-2
  [write denyoom] copy:-3:1,2 xadd:-5:1 xgroup|create:-5:2 xgroup|createconsumer:5:2 xsetid:-3:1
  [write denyoom @dangerous] restore:-4:1 restore-asking:-4:1
  [write denyoom @hash] hincrby:4 hincrbyfloat:4 hmset:-4 hset:-4 hsetnx:4
  [write denyoom @list] linsert:5 lmove:5:1,2 lpush:-3 lpushx:-3 lset:4 rpoplpush:3:1,2 rpush:-3 rpushx:-3
  [write denyoom @set] sadd:-3 sdiffstore:-3:1,2..-1 sinterstore:-3:1,2..-1 sunionstore:-3:1,2..-1
  [write denyoom @set @dangerous] sort:-2
  [write denyoom @sortedset] geoadd:-5 georadius:-6:1,STORE@6,STOREDIST@6 georadiusbymember:-5:1,STORE@5,STOREDIST@5
    geosearchstore:-8:1,2 zadd:-4 zdiffstore:-4:1,2# zincrby:4 zinterstore:-4:1,2# zrangestore:-5:1,2
    zunionstore:-4:1,2#
  [write denyoom @string] append:3 bitfield:-2 bitop:-4:2,3..-1 decr:2 decrby:3 getset:3 incr:2 incrby:3
    incrbyfloat:3 mset:-3:1..-1/2 msetnx:-3:1..-1/2 pfadd:-2 pfmerge:-2:1,2..-1 psetex:4 set:-3 setbit:4 setex:4
    setnx:3 setrange:4
  [write denyoom @string @dangerous] pfdebug:3:2
  [write denyoom blocking noscript @list] blmove:6:1,2 brpoplpush:4:1,2
  [write denyoom noscript] function|load:-3 function|restore:-3
  [write noscript] function|delete:3 function|flush:-2
`;
const CHANGED_IN_7_2 = `
  [] cluster|myshardid:2 command|getkeys:-3 command|getkeysandflags:-3 [@sortedset] zrank:-3 zrevrank:-3
  [noscript] client|no-touch:3 client|setinfo:4 [blocking] wait:3 waitaof:4
  [write blocking @list] blpop:-3:1..-2 brpop:-3:1..-2 [write denyoom blocking @list] blmove:6:1,2 brpoplpush:4:1,2
  [write blocking @sortedset] bzpopmax:-3:1..-2 bzpopmin:-3:1..-2
`;
const KEYS = /^(?:(\w+)@)?(-?\d+)(#)?(?:\.\.(-?\d+))?(?:\/(\d))?(?:%(\d))?$/;

function keySpecOf(text: string, flags: string[]): unknown[] {
  const [, keyword, at, isCounted, last = 0, step = 1, share = 0] = KEYS.exec(text) ?? [];
  const begin = keyword ? ['keyword', keyword, 'startfrom', Number(at)] : ['index', Number(at)];
  const find = isCounted
    ? ['keynumidx', 0, 'firstkey', 1]
    : ['lastkey', Number(last), 'limit', Number(share)];
  return [
    'flags',
    flags,
    'begin_search',
    ['spec', begin],
    'find_keys',
    ['spec', [...find, 'keystep', Number(step)]],
  ];
}

function infoOf(entry: string, traits: string[]): CommandInfo {
  const categories = traits.filter((trait) => trait.startsWith('@'));
  const [name, arity, keys = categories.some((one) => one !== '@dangerous') ? '1' : ''] = entry.split(':');
  const specs = keys === '' ? [] : keys.split(',');
  const flags = traits.filter((trait) => !trait.startsWith('@'));
  const firstKey = Number(/^\d+(?=$|[.,])/.exec(keys)?.[0] ?? 0);
  if (/[#@]/.test(keys) || name.startsWith('sort')) flags.push('movablekeys');
  if (firstKey > 0 && !flags.some((flag) => /^(write|noscript|not_key)$/.test(flag))) flags.push('readonly');
  const lastKey = /^\d?$/.test(keys) ? firstKey : -1;
  return [
    name,
    Number(arity),
    flags,
    firstKey,
    lastKey,
    1,
    categories,
    [],
    specs.map((spec) => keySpecOf(spec, flags)),
    [],
  ];
}

/** Undefined for a later server, whose commands may take more words than the table allows. */
export function builtInCommands({
  version,
  valkey,
}: Pick<Dialect, 'version' | 'valkey'>): CommandInfo[] | undefined {
  if (version > 702 || valkey) return undefined;
  const table = REDIS_7_0 + (version === 702 ? CHANGED_IN_7_2 : '');
  const byName = new Map<string, CommandInfo>();
  for (const [, traits, entries] of table.matchAll(/\[(.*?)\]([^[]*)/g))
    for (const entry of entries.trim().split(/\s+/))
      byName.set(entry.split(':')[0], infoOf(entry, traits.split(' ')));
  for (const [name, info] of byName) if (name.includes('|')) byName.get(name.split('|')[0])?.[9].push(info);
  return [...byName.values()].filter(([name]) => !name.includes('|'));
}
