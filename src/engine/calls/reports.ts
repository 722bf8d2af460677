// What members tell the status of themselves.
import type { Bytes } from '../../common/bytes.js';
import { type Nothing, reads } from './declare.js';

/** The CPU time that one Redis process has used in the last window of time, and how much of it went on functions. */
export interface CpuWindow {
  windowMs: number;
  usedMs: number;
  functionsMs: number;
  /** How many function libraries it has, Shardlet's included. */
  libraries: number;
}

/** A report is JSON, which the engine only keeps. The times are by Redis's clock. */
export const reportCalls = {
  'maintenance.reports.put': reads<{ report: Bytes }>(),
  'maintenance.reports.list': reads<
    Nothing,
    { members: { report: Bytes; seenAt: number }[]; now: number; cpu: CpuWindow }
  >(),
};
