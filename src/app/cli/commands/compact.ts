import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { Logger } from 'pino';
import { type Bytes, textOfBytes } from '../../../common/bytes.js';
import { Failure } from '../../../common/failure.js';
import { spelledOut } from '../../../common/namespace.js';
import { type Compacted, compact } from '../../../compaction/compact.js';
import type { Config } from '../../../config/schema.js';
import { describeHold } from '../../../engine/direct-clients.js';
import type { Member } from '../../../engine/member.js';
import { unpackExcluded } from '../../../maintenance/exclusions.js';
import type { Progress } from '../../../maintenance/lease.js';
import { type Memory, readMemory } from '../../../maintenance/memory.js';
import { unpaced } from '../../../maintenance/pace.js';
import { withMember } from '../../../maintenance/places.js';
import { repairAll } from '../../../maintenance/repair.js';
import { Reporter } from '../../../maintenance/reports.js';
import { Skips } from '../../../maintenance/skips.js';
import { sweep } from '../../../maintenance/sweep.js';
import {
  addConfigOptions,
  configOf,
  createLogger,
  createProgressBar,
  formatBytes,
  formatCount,
} from '../context.js';

/** A proxy that was killed stays on the roster for six seconds. */
const LONGEST_WAIT_MS = 15_000;
const QUIET_WAIT_MS = 1000;
const POLL_MS = 50;
const SHRINK_POLL_MS = 250;
const MAX_SHRINK_POLLS = 20;
/** Fewer changes than this leave too small a table to wait for. */
const MANY_CHANGES = 10_000;

interface Report extends Compacted {
  bytesBefore: number;
  bytesAfter: number;
  residentBefore: number;
  residentAfter: number;
  memoryAdvice: string | undefined;
  /** Keys that were packed, and that a config excludes. */
  unpacked: number;
}

/** Why some of the patterns cannot be packed now, if so. */
function obstacleOf(member: Member, patterns: Bytes[]): string | undefined {
  for (const { view } of member.engines) {
    const waiting = patterns.find((pattern) => !view.packing.includes(pattern));
    if (waiting === undefined) continue;
    const name = JSON.stringify(textOfBytes(spelledOut(waiting)));
    return `Not every proxy has confirmed the namespace ${name}, or it is being ejected.`;
  }
  return undefined;
}

async function untilPacking(member: Member, patterns: Bytes[]): Promise<void> {
  const startedAt = Date.now();
  let told = false;
  for (let obstacle = obstacleOf(member, patterns); obstacle; obstacle = obstacleOf(member, patterns)) {
    const waitedMs = Date.now() - startedAt;
    if (waitedMs > LONGEST_WAIT_MS) throw new Failure(`Cannot compact. ${obstacle}`);
    // A Redis that has just started packs nothing for a few seconds, even with no proxy to wait for.
    const hasCompany = member.engines.some(({ view }) => view.others.length > 0);
    if (!told && hasCompany && waitedMs > QUIET_WAIT_MS) {
      console.error(`Waiting. ${obstacle}`);
      told = true;
    }
    await sleep(POLL_MS);
    await member.sync();
  }
}

/** Redis shrinks its table of keys a moment after the keys have gone. */
async function settledMemory({ engines }: Member): Promise<Memory> {
  let memory = await readMemory(engines);
  for (let poll = 0; poll < MAX_SHRINK_POLLS; poll++) {
    const before = memory.usedMemory;
    await sleep(SHRINK_POLL_MS);
    memory = await readMemory(engines);
    if (memory.usedMemory >= before * 0.99) break;
  }
  return memory;
}

async function run(member: Member, { migrationTimeoutSeconds }: Config, log: Logger): Promise<Report> {
  if (member.held.length > 0) throw new Failure(describeHold(member.directClients.report));
  await untilPacking(member, member.wanted);
  const before = await readMemory(member.engines);
  const bar = createProgressBar();
  let compacting: Progress = { phase: 'sweeping', done: 0, total: 1 };
  await new Reporter(member, () => ({ compacting })).send();
  try {
    bar.update('sweeping', 0, 1);
    await repairAll(member, log);
    const skips = new Skips();
    await sweep(member, unpaced, skips);
    const patienceMs = migrationTimeoutSeconds * 1000;
    const unpacked = await unpackExcluded(member, { patienceMs, pace: unpaced, skips });
    const outcome = await compact(member, {
      background: false,
      pace: unpaced,
      skips,
      patienceMs,
      onProgress(phase, done, total) {
        compacting = { phase, done, total };
        bar.update(phase, done, total);
      },
    });
    // A proxy that starts next would otherwise go through all the data again. It asks the first primary.
    if (outcome.purged) await member.engines[0].call('maintenance.leases.notePurge', {});
    const after = await (outcome.changed > MANY_CHANGES ? settledMemory(member) : readMemory(member.engines));
    return {
      bytesBefore: before.usedMemory,
      bytesAfter: after.usedMemory,
      residentBefore: before.residentMemory,
      residentAfter: after.residentMemory,
      memoryAdvice: after.memoryAdvice,
      unpacked,
      ...outcome,
    };
  } finally {
    bar.stop();
  }
}

/** What the pass had to leave, and why. */
function caveatsOf({ postponed, leftBusyKeys, missedData, purged }: Report): string[] {
  return [
    postponed && 'Some entries were left as they are, because clients kept scanning. Run it again later.',
    leftBusyKeys && 'Some keys were left as they are, because clients were using them. Run it again later.',
    missedData &&
      'Some data was missed, because slots or databases moved or packing was paused. Run it again later.',
    !purged && 'A dictionary may still hold pieces of deleted data. Run it again.',
  ].filter((line) => line !== false);
}

function describeReport(report: Report): string {
  const { bytesBefore, bytesAfter, residentBefore, residentAfter, memoryAdvice, changed, unpacked } = report;
  const caveats = caveatsOf(report);
  return [
    `Redis used ${formatBytes(bytesBefore)} before and uses ${formatBytes(bytesAfter)} now.`,
    `Its resident memory was ${formatBytes(residentBefore)} and is ${formatBytes(residentAfter)}.`,
    ...(memoryAdvice ? [memoryAdvice] : []),
    ...(unpacked > 0 ? [`Excluded keys that were unpacked: ${formatCount(unpacked)}.`] : []),
    ...(changed + unpacked === 0 && caveats.length === 0 ? ['There was nothing to compact.'] : []),
    ...caveats,
  ].join('\n');
}

export function register(program: Command): void {
  addConfigOptions(program.command('compact'))
    .description('bring existing data to its smallest form, then exit')
    .option('--json', 'print the result as JSON')
    .addHelpText('after', '\nIt is safe under traffic, and may be interrupted and run again at any point.')
    .action(async ({ json }: { json?: boolean }, command: Command) => {
      const config = configOf(command);
      const log = createLogger(config.logLevel);
      const report = await withMember(config, log, { wanted: config.namespaces }, (member) =>
        run(member, config, log),
      );
      console.log(json ? JSON.stringify(report) : describeReport(report));
      if (report.problems.length > 0)
        throw new Failure(
          `Some keys had to be left out. Run shardlet verify.\n${report.problems.join('\n')}`,
        );
    });
}
