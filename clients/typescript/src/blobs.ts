/** Values that are too large for one message. */

import type { Client as Stub } from "@connectrpc/connect";

import type * as pb from "./pb.js";
import type { Cancellable, Retrier } from "./retry.js";

const CHUNK_BYTES = 256 << 10;

export class Blobs {
  constructor(
    private readonly stub: Stub<typeof pb.CoordinatorService>,
    private readonly retrier: Retrier,
  ) {}

  async read({ sha256 }: pb.BlobRef, signal?: AbortSignal): Promise<Uint8Array> {
    let chunks: Uint8Array[] = [];
    const open = (options: Cancellable) => {
      chunks = [];
      return this.stub.readBlob({ sha256 }, options);
    };
    for await (const { data } of this.retrier.stream(open, signal)) chunks.push(data);
    return Buffer.concat(chunks);
  }

  async write(data: Uint8Array, signal?: AbortSignal): Promise<pb.BlobRef | undefined> {
    async function* chunks() {
      for (let start = 0; start < data.length; start += CHUNK_BYTES) {
        yield { data: data.subarray(start, start + CHUNK_BYTES) };
      }
    }
    return (await this.retrier.call(() => this.stub.writeBlob(chunks(), { signal }), signal)).blob;
  }
}
