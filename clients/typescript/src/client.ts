import { randomBytes } from "node:crypto";
import { env } from "node:process";

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client as Stub, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport, type Http2SessionManager } from "@connectrpc/connect-node";

import { Blobs } from "./blobs.js";
import { connect } from "./connect.js";
import * as pb from "./pb.js";
import { type Cancellable, Retrier } from "./retry.js";
import { Run } from "./run.js";

export interface Options {
  /** HOST:PORT, tls://HOST:PORT or unix:PATH. Default: ROLLMESH_SERVER, then 127.0.0.1:7400. */
  address?: string;
  /** Default: ROLLMESH_TOKEN, and for a local address the token that `rollmesh serve` made. */
  token?: string;
  /** How long the coordinator may be away. Default 600. */
  reconnectSeconds?: number;
}

/**
 * Connects on its first call. Every call and stream outlasts a restart of the coordinator.
 *
 * A refusal is a `ConnectError`. Aborting a signal, or leaving a loop, ends the stream.
 */
export class Client {
  /** Every RPC, with the token. Its unary calls outlast a restart; its streams do not. */
  readonly stub: Stub<typeof pb.CoordinatorService>;
  readonly #session: Http2SessionManager;
  readonly #retrier: Retrier;
  readonly #blobs: Blobs;

  constructor({ address, token, reconnectSeconds = 600 }: Options = {}) {
    address ||= env.ROLLMESH_SERVER || "127.0.0.1:7400";
    const { session, authorize } = connect(address, token);
    const retryUnary: Interceptor = (next) => (request) =>
      request.stream ? next(request) : this.#retrier.call(() => next(request), request.signal);
    const transport = createGrpcTransport({
      baseUrl: session.authority,
      sessionManager: session,
      interceptors: [authorize, retryUnary],
    });
    this.stub = createClient(pb.CoordinatorService, transport);
    this.#session = session;
    this.#retrier = new Retrier(address, reconnectSeconds * 1000);
    this.#blobs = new Blobs(this.stub, this.#retrier);
  }

  /** Ends the client's calls and streams. Its runs go on. An idle client keeps no process alive. */
  close(): void {
    this.#retrier.close();
    this.#session.abort();
  }

  /** Starts a run, or finds the one with this `id` and configuration. */
  async createRun(
    config: MessageInitShape<typeof pb.RunConfigSchema>,
    { id, signal }: Cancellable & { id?: string } = {},
  ): Promise<Run> {
    // Here and not by the coordinator, so that the call is safe to repeat.
    id ||= newRunId();
    await this.stub.createRun({ runId: id, config }, { signal });
    return this.run(id);
  }

  run(id: string): Run {
    return new Run(id, this.stub, this.#retrier, this.#blobs);
  }

  /** Such as an image, or an artifact's tar archive. */
  readBlob(blob: pb.BlobRef, { signal }: Cancellable = {}): Promise<Uint8Array> {
    return this.#blobs.read(blob, signal);
  }
}

function newRunId(): string {
  const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  return `${time}-${randomBytes(3).toString("hex")}`;
}
