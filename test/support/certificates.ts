import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchDir } from './scratch.js';

/** Paths of PEM files, named as in the config's `tls` and `upstreamTls`. */
export interface Certificates {
  ca: string;
  cert: string;
  key: string;
}

/** A new authority, and one certificate from it that serves both servers and clients. */
export function makeCertificates(names = 'IP:127.0.0.1,DNS:localhost'): Certificates {
  const dir = scratchDir();
  const issue = (name: string, args: string) => {
    const common = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2';
    const files = `-subj /CN=${name} -keyout ${name}.key -out ${name}.crt`;
    execFileSync('openssl', `${common} ${files} ${args}`.trim().split(' '), { cwd: dir, stdio: 'pipe' });
  };
  issue('ca', '');
  issue('leaf', `-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=${names}`);
  return { ca: join(dir, 'ca.crt'), cert: join(dir, 'leaf.crt'), key: join(dir, 'leaf.key') };
}

export function readCertificates({ ca, cert, key }: Certificates) {
  return { ca: readFileSync(ca), cert: readFileSync(cert), key: readFileSync(key) };
}

/** Makes a server speak only TLS, to its peers too, and demand client certificates. */
export function tlsArgs({ ca, cert, key }: Certificates, port: number): string[] {
  return [
    ...['--port', '0', '--tls-port', String(port), '--tls-replication', 'yes', '--tls-cluster', 'yes'],
    ...['--tls-ca-cert-file', ca, '--tls-cert-file', cert, '--tls-key-file', key],
  ];
}
