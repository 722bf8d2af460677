import type { Report } from './report.js';

export interface Settings {
  /** Multiplies the size of the data. */
  scale: number;
  rounds: number;
  /** The length of one timed run. */
  seconds: number;
  write?: boolean;
  /** Where data that is slow to make is kept from one run to the next. */
  snapshots?: string;
  /** The rest is for open-loop load. Each section has its own defaults. */
  warmUp?: number;
  duration?: number;
  rate?: number;
  through?: string[];
  together?: boolean;
  profile?: boolean;
  wants(caseName: string): boolean;
}

export interface Section {
  /** The names that `--only` takes. */
  cases: string[];
  /** Those of them that run only with `--only` or `--all`. */
  longCases?: string[];
  run(settings: Settings, report: Report): Promise<void>;
}

export function scaled(count: number, { scale }: Settings): number {
  return Math.ceil(count * scale);
}
