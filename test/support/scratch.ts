import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** A new empty directory, removed when the test run ends. */
export function scratchDir(): string {
  return mkdtempSync(join(process.env.TEST_SCRATCH_ROOT ?? tmpdir(), 'shardlet-'));
}

/** Vitest's global setup. Workers inherit the environment. */
export function setup(): () => void {
  const root = scratchDir();
  process.env.TEST_SCRATCH_ROOT = root;
  return () => rmSync(root, { recursive: true, force: true, maxRetries: 5 });
}
