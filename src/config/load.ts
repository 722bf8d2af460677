import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import { type Config, configSchema } from './schema.js';

export function loadConfig(file: string): Config {
  return configSchema.parse(parse(readFileSync(file, 'utf8'), { schema: 'failsafe' }));
}
