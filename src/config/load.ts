import { dirname } from 'node:path';
import type { z } from 'zod';
import { Failure } from '../common/failure.js';
import { readConfigFile } from './file.js';
import { type Config, configSchema } from './schema.js';

/** A setting from a flag or a variable, which takes the place of the file's. */
export interface Override {
  setting: string;
  value: string | string[];
  /** The flag or variable, for error messages. */
  origin: string;
}

function withOverrides(settings: unknown, overrides: Override[]): unknown {
  const fromFile = settings || {};
  if (typeof fromFile !== 'object' || Array.isArray(fromFile)) return fromFile;
  return { ...fromFile, ...Object.fromEntries(overrides.map(({ setting, value }) => [setting, value])) };
}

/** Zod reports all unknown names of a section at once, but each has a line of its own. */
function mistakesOf(issue: z.core.$ZodIssue): { path: PropertyKey[]; message: string }[] {
  if (issue.code !== 'unrecognized_keys') return [issue];
  const messages = issue.message.split('\n');
  return issue.keys.map((key, index) => ({ path: [...issue.path, key], message: messages[index] }));
}

/** An unknown name that does not look like a name may be a stray piece of a URL, so it is not shown. */
function labelOf(path: PropertyKey[]): string {
  return path.filter((step) => typeof step === 'string' && /^[\w.-]+$/.test(step)).join('.');
}

/** Throws a Failure with a line for each mistake: where it is, and what was expected. */
export function loadConfig(file: string | undefined, overrides: Override[] = []): Config {
  const source = file === undefined ? undefined : readConfigFile(file);
  const result = configSchema(dirname(file ?? '.')).safeParse(withOverrides(source?.settings, overrides));
  if (result.success) return result.data;

  const mistakes = result.error.issues.flatMap(mistakesOf).map(({ path, message }) => {
    const place =
      overrides.find(({ setting }) => setting === path[0])?.origin ??
      source?.locate(path) ??
      'give --config FILE or --upstream URL';
    return [place, labelOf(path), message].filter(Boolean).join(': ');
  });
  throw new Failure(mistakes.join('\n'));
}

/** Puts a password into a valid upstream URL, in place of any that it has. The user name stays. */
export function withPassword(url: string, password: string): string {
  return url.replace(
    /:\/\/(?:([^/?#]*)@)?/,
    (_, userInfo = '') => `://${userInfo.split(':')[0]}:${encodeURIComponent(password)}@`,
  );
}
