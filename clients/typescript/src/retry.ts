/** Calls and streams that outlast a restart of the coordinator. */

import { setTimeout as sleep } from "node:timers/promises";

import { Code, ConnectError } from "@connectrpc/connect";

export interface Cancellable {
  signal?: AbortSignal;
}

const RETRY_MS = 100;
/** Short, because the address may be a typo. */
const FIRST_CONTACT_MS = 5_000;

export class Retrier {
  #hasAnswered = false;
  #isClosed = false;

  constructor(
    private readonly address: string,
    private readonly reconnectMs: number,
  ) {}

  close(): void {
    this.#isClosed = true;
  }

  async call<T>(attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    let downSince: number | undefined;
    for (;;) {
      this.#checkWanted(signal);
      try {
        const result = await attempt();
        this.#hasAnswered = true;
        return result;
      } catch (error) {
        await this.#wait(error, (downSince ??= performance.now()), signal);
      }
    }
  }

  /** Gives a stream's responses, and calls `open` again after each break. */
  async *stream<T>(open: (options: Cancellable) => AsyncIterable<T>, signal?: AbortSignal): AsyncGenerator<T> {
    let downSince: number | undefined;
    for (;;) {
      this.#checkWanted(signal);
      // Connect ends a stream by its signal alone, and not when its reader leaves the loop.
      const call = new AbortController();
      const hangUp = () => call.abort();
      signal?.addEventListener("abort", hangUp);
      try {
        for await (const response of open({ signal: call.signal })) {
          this.#hasAnswered = true;
          downSince = undefined;
          yield response;
        }
        return;
      } catch (error) {
        await this.#wait(error, (downSince ??= performance.now()), signal);
      } finally {
        signal?.removeEventListener("abort", hangUp);
        hangUp();
      }
    }
  }

  /** Returns when it is time to try again, and throws if there is no point. */
  async #wait(error: unknown, downSince: number, signal?: AbortSignal): Promise<void> {
    this.#checkWanted(signal);
    if (!isInterruption(error)) throw error;
    const patience = this.#hasAnswered ? this.reconnectMs : Math.min(this.reconnectMs, FIRST_CONTACT_MS);
    if (performance.now() - downSince >= patience) {
      const problem = `The coordinator at ${this.address} does not answer: ${error.rawMessage}`;
      throw new ConnectError(`${problem}. Is \`rollmesh serve\` running there?`, Code.Unavailable, {}, [], error);
    }
    await sleep(RETRY_MS);
  }

  #checkWanted(signal?: AbortSignal): void {
    signal?.throwIfAborted();
    if (this.#isClosed) throw new ConnectError("The client is closed.", Code.Canceled);
  }
}

function isInterruption(error: unknown): error is ConnectError {
  if (!(error instanceof ConnectError)) return false;
  // A server that is shutting down cancels its streams.
  if (error.metadata.has("grpc-status")) return error.code === Code.Unavailable || error.code === Code.Canceled;
  // Connect's own codes tell nothing: a connection that drops in mid-message is InvalidArgument.
  return !/^(serialize|parse) binary/.test(error.rawMessage);
}
