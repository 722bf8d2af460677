import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** A run ends sooner if none of these is left to run alone at its end. */
const SLOW_FILES =
  /\/(net|differential|lookups|eviction|silent-members|packaging|cluster-changes|cluster|analyze|campaign|backlog|mix)\.test/;

class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (SLOW_FILES.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: ['test/support/scratch.ts', 'test/support/bundle.ts'],
    // The build is plain JavaScript, which Node loads and runs faster than vitest does.
    server: { deps: { external: [/\/dist\//] } },
    // Many tests wait for a lease or an election, so it takes this many files at a time to keep two cores busy.
    maxWorkers: 4,
    sequence: { sequencer: SlowFirst },
    // These limits end a test that hangs. None is meant to be near what a slow machine needs.
    testTimeout: 180_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 45_000, interval: 50 } },
  },
});
