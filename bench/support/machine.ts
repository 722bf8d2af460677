import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { Failure } from '../../src/common/failure.js';
import { type LaunchOptions, run } from '../../test/support/processes.js';
import { REDIS_SERVER } from '../../test/support/servers.js';

/** Redis and the load share one core; the proxy has the other. Children inherit their parent's. */
const CORES = { redis: '0', proxy: '1', all: `0-${cpus().length - 1}` };

/** Runs a program that must succeed, and returns what it printed. */
export async function outputOf(command: string, args: string[], options?: LaunchOptions): Promise<string> {
  const { code, stdout, stderr } = await run(command, args, options);
  if (code !== 0) throw new Failure(`${command} ${args.join(' ')} failed:\n${stderr}${stdout}`);
  return stdout;
}

export async function pin(pid: number, core: keyof typeof CORES): Promise<void> {
  await outputOf('taskset', ['--all-tasks', '--cpu-list', '--pid', CORES[core], String(pid)]);
}

/** CPU time so far over all threads. Unlike /proc/PID/stat, schedstat is finer than a clock tick. */
export function cpuMicroseconds(pids: number[]): number {
  let nanoseconds = 0;
  for (const pid of pids) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) {
      nanoseconds += Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10);
    }
  }
  return nanoseconds / 1000;
}

/** Seconds so far, over all cores, in which this virtual machine was ready to run and its host ran another. */
export function stolenSeconds(): number {
  return Number(readFileSync('/proc/stat', 'utf8').split(/\s+/)[8]) / 100;
}

export function residentBytes(pid: number): number {
  return Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024;
}

export function describeMachine(): string {
  const processor = /Model name:\s+(.*)/.exec(
    execFileSync('lscpu', { env: { LC_ALL: 'C' } }).toString(),
  )?.[1];
  const server = execFileSync(REDIS_SERVER, ['--version']).toString();
  return [
    `${cpus().length} cores (${processor}, ${process.arch})`,
    `${Math.round(totalmem() / 2 ** 30)} GiB`,
    server.replace(/^(\w+).* v=(\S+).* malloc=(\S+).*/s, '$1 $2 with $3'),
    `Node ${process.versions.node}`,
  ].join(', ');
}
