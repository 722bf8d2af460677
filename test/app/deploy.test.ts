import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { parse, parseAllDocuments, stringify } from 'yaml';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { launchServer, run } from '../support/processes.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { CLI, freePort, HOST, writeConfig } from '../support/servers.js';

const pathOf = (file: string) => fileURLToPath(new URL(`../../deploy/${file}`, import.meta.url));
const read = (file: string) => readFileSync(pathOf(file), 'utf8');
const has = (program: string) => existsSync(`/usr/bin/${program}`);

const ALERTS = 'prometheus/alerts.yaml';
const { rules } = parse(read(ALERTS)).groups[0];
/** What a proxy may take to exit after `drainSeconds`. */
const STOP_SECONDS = 12;

test.runIf(has('systemd-analyze'))('systemd finds nothing wrong with the unit', async () => {
  const outcome = await run('systemd-analyze', ['verify', pathOf('systemd/shardlet.service')]);
  expect(outcome).toEqual({ code: 0, stdout: '', stderr: '' });
});

test.each(['service', 'sidecar'])('the %s manifest starts a proxy that passes its probes', async (name) => {
  const objects = parseAllDocuments(read(`kubernetes/${name}.yaml`)).map((document) => document.toJS());
  const [configMap, deployment] = ['ConfigMap', 'Deployment'].map((wanted) =>
    objects.find(({ kind }) => kind === wanted),
  );
  const pod = deployment.spec.template.spec;
  const container = (pod.initContainers ?? pod.containers)[0];
  const config = parse(configMap.data['config.yaml']);
  expect(pod.volumes).toEqual([{ name: container.volumeMounts[0].name, configMap: configMap.metadata }]);
  expect(pod.terminationGracePeriodSeconds).toBeGreaterThan(config.drainSeconds + STOP_SECONDS);

  // Only the addresses, the file's path and the secret are replaced.
  const [redis, listen, http] = [
    await ownRedis('--requirepass', 'secret'),
    await freePort(),
    await freePort(),
  ];
  const file = writeConfig({ ...config, upstream: redis.url, http });
  const args = container.args.map((arg) =>
    arg.replace(`${container.volumeMounts[0].mountPath}/config.yaml`, file),
  );
  const env = Object.fromEntries(
    container.env.map(({ name, value }) => [name, value ? String(listen) : 'secret']),
  );
  await started(launchServer(process.execPath, [CLI, ...args], /"msg":"listening"/, { env }));
  expect(await (await ownClient(listen, 'secret')).call('SET', 'key', 1)).toBe('OK');
  for (const { httpGet } of [container.readinessProbe ?? container.startupProbe, container.livenessProbe]) {
    expect(config.http).toBe(
      `0.0.0.0:${container.ports.find((port) => port.name === httpGet.port).containerPort}`,
    );
    await expect.poll(async () => (await fetch(`http://${HOST}:${http}${httpGet.path}`)).status).toBe(200);
  }
});

test.runIf(has('promtool'))('promtool accepts the rules', async () => {
  const { code, stdout } = await run('promtool', ['check', 'rules', '--lint-fatal', pathOf(ALERTS)]);
  expect({ code, stdout }).toEqual({
    code: 0,
    stdout: expect.stringContaining(`${rules.length} rules found`),
  });
});

test.runIf(has('prometheus'))(
  'Prometheus has data for every query, and alerts only once Redis is down',
  async () => {
    const [redis, http, port, dir] = [await ownRedis(), await freePort(), await freePort(), scratchDir()];
    const client = await ownClient((await ownProxy(redis.url, { http })).port);
    const file = join(dir, 'prometheus.yaml');
    const job = { job_name: 'shardlet', static_configs: [{ targets: [`${HOST}:${http}`] }] };
    const global = { scrape_interval: '1s', evaluation_interval: '250ms' };
    writeFileSync(file, stringify({ global, rule_files: [pathOf(ALERTS)], scrape_configs: [job] }));
    const args = [
      `--config.file=${file}`,
      `--storage.tsdb.path=${dir}/data`,
      `--web.listen-address=${HOST}:${port}`,
    ];
    await started(launchServer('prometheus', args, /Server is ready/));
    await client.callAll(numbered('user:', 500).map((key) => ['HSET', key, 'name', key]));
    await client.call('SHARDLET', 'PACK');

    const ask = async (path: string) =>
      (await (await fetch(`http://${HOST}:${port}/api/v1/${path}`)).json()).data;
    const dashboard = JSON.parse(read('grafana/dashboard.json'))
      .panels.flatMap(({ targets }) => targets)
      .map(({ expr }) => expr.replaceAll('$job', 'shardlet').replaceAll('$__rate_interval', '1m'));
    // A rule has no result while all is well, so each series that it names is looked for instead.
    const series = rules.flatMap(({ expr }) => expr.match(/\b(shardlet_\w+|up)(\{.*?\})?/g));
    const withNoData = async () => {
      const empty = [];
      for (const query of [...dashboard, ...series])
        if (!(await ask(`query?${new URLSearchParams({ query })}`))?.result.length) empty.push(query);
      return empty;
    };
    await expect.poll(withNoData, { interval: 500 }).toEqual([]);
    const loaded = (await ask('rules')).groups[0].rules;
    expect(loaded.map(({ health }) => health)).toEqual(rules.map(() => 'ok'));

    const alerts = async () => (await ask('alerts')).alerts.map(({ labels }) => labels.alertname).sort();
    await expect.poll(alerts).toEqual([]);
    await redis.kill();
    await expect.poll(alerts).toEqual(['ShardletNotReady', 'ShardletRedisUnreachable']);
  },
);

test('docs/deployment.md lists every alert', () => {
  const listed = read('../docs/deployment.md').match(/(?<=^\| `)Shardlet\w+/gm);
  expect(listed).toEqual(rules.map(({ alert }) => alert));
});
