// The scripts and functions that the net's clients run. Each takes a command in its arguments.
import { hash } from 'node:crypto';

const CALL = 'return redis.call(unpack(ARGV))';

export const SCRIPTS = [
  CALL,
  CALL,
  'return {redis.pcall(unpack(ARGV))}',
  `redis.setresp(3) ${CALL}`,
  `#!lua\n${CALL}`,
  `#!lua flags=no-writes\n${CALL}`,
  `#!lua flags=allow-oom\n${CALL}`,
  // Only Valkey has this name.
  'return server.call(unpack(ARGV))',
];

/** Its first key never exists. Deleting that changes nothing, but the script then counts as having written. */
export const WRITES_FIRST = `redis.call('DEL', KEYS[1]) ${CALL}`;

/** Runs two commands. The first argument is the number of words in the first. */
export const TWO_CALLS =
  'local n = ARGV[1] + 1 return {redis.pcall(unpack(ARGV, 2, n)), redis.pcall(unpack(ARGV, n + 1))}';

export const LIBRARY = `#!lua name=net
local function call(_, words) return redis.call(unpack(words)) end
redis.register_function('call', call)
redis.register_function('try', function(_, words) return {redis.pcall(unpack(words))} end)
redis.register_function{function_name = 'read', callback = call, flags = {'no-writes'}}`;

export const FUNCTIONS = ['call', 'call', 'try', 'read'];

export function digestOf(script: string): string {
  return hash('sha1', script);
}
