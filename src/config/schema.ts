import { z } from 'zod';
import { suggest } from './suggest.js';
import {
  address,
  boolean,
  checkKeyPair,
  hostName,
  knownClients,
  oneOf,
  patterns,
  pemFile,
  upstreamUrl,
  wholeNumber,
} from './values.js';

export type { ListenAddress } from './values.js';

const MIB = 2 ** 20;
/** Redis's own default for proto-max-bulk-len. */
export const DEFAULT_BULK_BYTES = 512 * MIB;

function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const names = Object.keys(shape);
  const expected = `one of ${names.join(', ')}`;
  const unknown = (name: string): string => {
    const likely = suggest(name, names);
    return `unknown setting; ${likely ? `did you mean ${likely}?` : `expected ${expected}`}`;
  };
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === 'unrecognized_keys'
        ? issue.keys.map(unknown).join('\n')
        : `expected lines of "name: value", each name ${expected}`,
  });
}

/** Every setting, declared once. Relative paths start from `folder`. */
export function configSchema(folder: string) {
  const file = pemFile(folder);
  return section({
    listen: address(folder).prefault('127.0.0.1:6380'),
    upstream: upstreamUrl,
    namespaces: patterns.default([]),
    knownClients: knownClients.default([]),
    workers: wholeNumber(1, 256).default(1),
    http: address(folder).optional(),
    protectedMode: boolean.default(true),
    backgroundCompaction: boolean.default(true),
    backgroundPercent: wholeNumber(1, 100).default(25),
    migrationTimeoutSeconds: wholeNumber(1, 86_400).default(30),
    drainSeconds: wholeNumber(0, 3600).optional(),
    logLevel: oneOf('debug', 'info', 'warn', 'error', 'silent').default('info'),
    maxClients: wholeNumber(1, 1_000_000).default(20_000),
    maxBulkBytes: wholeNumber(1, 2048 * MIB).default(DEFAULT_BULK_BYTES),
    maxOutputBytes: wholeNumber(1, 2 ** 40).default(1024 * MIB),
    tls: section({ cert: file, key: file, ca: file.optional() }).superRefine(checkKeyPair).optional(),
    upstreamTls: section({
      ca: file.optional(),
      cert: file.optional(),
      key: file.optional(),
      servername: hostName.optional(),
      verify: boolean.default(true),
    })
      .superRefine(checkKeyPair)
      .optional(),
  });
}

export type Config = z.output<ReturnType<typeof configSchema>>;
