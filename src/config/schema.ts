import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { z } from 'zod';
import { bytesOfText } from '../common/bytes.js';

export type ListenAddress = { host: string; port: number } | { path: string };

const address = z.string().transform((text): ListenAddress => {
  if (text.includes('/')) return { path: resolve(text) };
  const [, host = '127.0.0.1', port] = /^(?:(.*):)?(\d+)$/.exec(text) ?? [];
  return { host, port: Number(port) };
});
const file = z.string().transform((path): Buffer => readFileSync(path));

export const configSchema = z.strictObject({
  listen: address.prefault('127.0.0.1:6380'),
  upstream: z.string(),
  namespaces: z.array(z.string().transform(bytesOfText)).default([]),
  workers: z.coerce.number().default(1),
  http: address.optional(),
  protectedMode: z.stringbool().default(true),
  backgroundCompaction: z.stringbool().default(true),
  migrationTimeoutSeconds: z.coerce.number().default(30),
  logLevel: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
  maxClients: z.coerce.number().default(20_000),
  maxBulkBytes: z.coerce.number().default(512 * 2 ** 20),
  maxOutputBytes: z.coerce.number().default(2 ** 30),
  tls: z.strictObject({ cert: file, key: file, ca: file.optional() }).optional(),
  upstreamTls: z
    .strictObject({
      ca: file.optional(),
      cert: file.optional(),
      key: file.optional(),
      servername: z.string().optional(),
      verify: z.stringbool().default(true),
    })
    .optional(),
});

export type Config = z.output<typeof configSchema>;
