// Some of the status is known only to one process, such as that its job keeps failing. Each therefore leaves a report
// in the engine, where the page of any proxy and `shardlet status` read them all.
import { hostname } from 'node:os';
import { sumOf } from '../common/arrays.js';
import { bytesOfText, textOfBytes } from '../common/bytes.js';
import type { CpuWindow } from '../engine/calls/reports.js';
import type { Member } from '../engine/member.js';
import type { Activity, Cpu, Report } from './facts.js';

/** A report is sent this soon after a change, and this often with none, which keeps the engine's CPU figures recent. */
const SOONEST_MS = 1000;
const LATEST_MS = 5000;
/** A member has missed several heartbeats after this long. */
const SILENT_MS = 2000;

/** Keeps a member's report up to date for as long as it is on the roster. */
export class Reporter {
  private sent = { text: '', at: 0 };
  private isSending = false;

  constructor(
    private readonly member: Member,
    private readonly activity: () => Activity,
  ) {
    member.on('beat', () => void this.sendIfDue());
  }

  async send(): Promise<void> {
    const { member } = this;
    const report = bytesOfText(JSON.stringify({ ...this.activity(), host: hostname(), pid: process.pid }));
    this.sent = { text: this.summary(), at: Date.now() };
    await Promise.all(member.engines.map((engine) => engine.call('maintenance.reports.put', { report })));
  }

  /** It has the sessions too, since a roster that has forgotten the member has lost its report. */
  private summary(): string {
    return JSON.stringify([this.activity(), this.member.engines.map(({ view }) => view.session)]);
  }

  private async sendIfDue(): Promise<void> {
    const ageMs = Date.now() - this.sent.at;
    if (this.isSending || ageMs < SOONEST_MS) return;
    if (ageMs < LATEST_MS && this.summary() === this.sent.text) return;
    this.isSending = true;
    // The heartbeat already warns of a Redis that does not take calls.
    await this.send().catch(() => {});
    this.isSending = false;
  }
}

function cpuOf(windows: CpuWindow[]): Cpu {
  const shareOf = (part: number, whole: number): number => Number((part / Math.max(whole, 1)).toFixed(3));
  const used = sumOf(windows, ({ usedMs }) => usedMs);
  // Redis times its commands by the clock, so on a crowded machine they can seem to take more than it has used.
  const functions = sumOf(windows, ({ usedMs, functionsMs }) => Math.min(functionsMs, usedMs));
  return {
    cores: Math.max(...windows.map(({ usedMs, windowMs }) => shareOf(usedMs, windowMs))),
    shardletShare: shareOf(functions, used),
    includesOtherFunctions: windows.some(({ libraries }) => libraries > 1),
    seconds: Math.round(Math.max(...windows.map(({ windowMs }) => windowMs)) / 1000),
  };
}

export async function readReports({ engines }: Member): Promise<{ reports: Report[]; cpu: Cpu }> {
  const lists = await Promise.all(engines.map((engine) => engine.call('maintenance.reports.list', {})));
  const [{ members, now }] = lists;
  const reports = members.map(
    ({ report, seenAt }): Report => ({
      ...JSON.parse(textOfBytes(report)),
      silentSince: now - seenAt > SILENT_MS ? seenAt : undefined,
    }),
  );
  reports.sort((a, b) => a.host.localeCompare(b.host) || a.pid - b.pid);
  return { reports, cpu: cpuOf(lists.map(({ cpu }) => cpu)) };
}
