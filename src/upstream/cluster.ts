import { Failure } from '../common/failure.js';
import { type Endpoint, nameOf } from '../config/address.js';
import { assignSlots, bestReports, type NodeReport, parseClusterNodes } from './cluster-view.js';
import { type Layout, survey } from './locator.js';
import type { Server, Servers } from './server.js';

/** A map as RESP2 gives it: names and values in turn. */
type Fields = unknown[];

/** Follows a Cluster by asking every primary, so that no single node's stale view decides. */
export class ClusterWatcher {
  private nodes: NodeReport[] = [];
  private primaries: Server[] = [];
  /** Where to connect, by a node's identity. */
  private readonly endpoints = new Map<string, Endpoint>();

  constructor(
    private readonly seed: Endpoint,
    private readonly servers: Servers,
  ) {}

  async locate(): Promise<Layout> {
    let views = await this.askAll(this.primaries).catch(() => []);
    // A silent primary may have been replaced, and its replicas are the first to know.
    if (views.length === 0 || views.length < this.primaries.length) {
      const everyone = [this.seed, ...this.nodes.map((node) => this.endpointOf(node))];
      views = await this.askAll([...new Set(everyone.map((endpoint) => this.servers.at(endpoint)))]);
    }
    const nodes = bestReports(views.flat());
    const assigned = [...assignSlots(nodes)]
      .map(([node, slots]) => ({ endpoint: this.endpointOf(node), slots, importing: node.importing }))
      .sort((a, b) => (nameOf(a.endpoint) < nameOf(b.endpoint) ? -1 : 1));
    if (assigned.length === 0)
      throw new Failure(`The Cluster at ${nameOf(this.seed)} has no slots assigned.`);
    const layout: Layout = new Map(assigned.map(({ endpoint, slots }) => [this.servers.at(endpoint), slots]));
    for (const { endpoint, importing } of assigned) this.servers.at(endpoint).importing = importing;
    this.nodes = nodes;
    this.primaries = [...layout.keys()];
    return layout;
  }

  /** What each server that answers says of all nodes, without those whose address is not known. */
  private askAll(servers: readonly Server[]): Promise<NodeReport[][]> {
    return survey(servers, async (server) => {
      const view = parseClusterNodes((await server.control.cluster('NODES')) as string);
      if (view.some((node) => !this.endpoints.has(node.identity))) await this.learnEndpoints(server, view);
      return view.filter((node) => this.endpoints.has(node.identity));
    });
  }

  /** Only CLUSTER SHARDS says whether clients should use a node's IP address or its host name. */
  private async learnEndpoints({ control, endpoint: asked }: Server, view: NodeReport[]): Promise<void> {
    const shards = (await control.cluster('SHARDS')) as Fields[];
    const hosts = new Map(
      shards
        .flatMap((shard) => field(shard, 'nodes') as Fields[])
        .map((node) => [field(node, 'id'), field(node, 'endpoint') as string | null]),
    );
    for (const { id, identity, port } of view) {
      const host = hosts.get(id);
      // A node without a host of its own is reached at the host that was asked.
      if (host && host !== '?') this.endpoints.set(identity, { host, port });
      else if (hosts.has(id)) this.endpoints.set(identity, 'host' in asked ? { ...asked, port } : asked);
    }
  }

  private endpointOf(node: NodeReport): Endpoint {
    return this.endpoints.get(node.identity) as Endpoint;
  }
}

function field(fields: Fields, name: string): unknown {
  return fields[fields.indexOf(name) + 1];
}
