// The tests start hundreds of proxies and tools, and most of a start goes on finding and linking 500 modules.
// So they run the build as one file. `packaging` runs it as it is shipped.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build, type Plugin } from 'esbuild';
import { scratchDir } from './scratch.js';

const DIST = fileURLToPath(new URL('../../dist/', import.meta.url));

/** A module still finds lua/ and package.json from where it was built, and a worker's file beside the bundle. */
const keepPlaces: Plugin = {
  name: 'keep-places',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      if (!path.startsWith(DIST)) return undefined;
      const place = JSON.stringify(pathToFileURL(path));
      return { contents: readFileSync(path, 'utf8').replace(/(?<!worker\.js', )import\.meta\.url/g, place) };
    }),
};

/** Vitest's global setup. */
export async function setup(): Promise<void> {
  const outdir = scratchDir();
  writeFileSync(join(outdir, 'package.json'), '{ "type": "module" }');
  await build({
    absWorkingDir: DIST,
    entryPoints: [
      './app/cli/main.js',
      './app/workers/worker.js',
      './app/background/background-worker.js',
      './compaction/planner-worker.js',
    ],
    entryNames: '[name]',
    outdir,
    bundle: true,
    platform: 'node',
    format: 'esm',
    banner: { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" },
    plugins: [keepPlaces],
  });
  process.env.TEST_BUNDLE = join(outdir, 'main.js');
}
