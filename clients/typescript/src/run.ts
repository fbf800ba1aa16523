import { create, type DescMessage, fromBinary, type MessageShape, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { Client as Stub } from "@connectrpc/connect";

import type { Blobs } from "./blobs.js";
import { asOf, type Group, join, newGroup } from "./group.js";
import * as pb from "./pb.js";
import type { Cancellable, Retrier } from "./retry.js";

/** What a batch may hold, leaving room in a message of 1 MiB for what is wrapped around it. */
const MAX_PAYLOAD_BYTES = 900 << 10;

/** The fields of a request in coordinator.proto that are the caller's to set. */
type Fields<Request, Ours extends string = never> = Partial<Omit<Request, `$${string}` | "runId" | Ours>>;

export class Run {
  constructor(
    readonly id: string,
    private readonly stub: Stub<typeof pb.CoordinatorService>,
    private readonly retrier: Retrier,
    private readonly blobs: Blobs,
  ) {}

  async state(options?: Cancellable): Promise<pb.Run> {
    return (await this.stub.getRun({ runId: this.id }, options)).run!;
  }

  /** Changes the fields that are given, while the run goes on. */
  async update(changes: Fields<pb.UpdateRunRequest>, options?: Cancellable): Promise<pb.Run> {
    return (await this.stub.updateRun({ ...changes, runId: this.id }, options)).run!;
  }

  /** Says that every group up to `seq` is used, which lets a feed go on. */
  async ack(seq: bigint, options?: Cancellable): Promise<void> {
    await this.stub.ack({ runId: this.id, seq }, options);
  }

  /** Takes any number of groups, in as many calls as they need. It is safe to repeat. */
  async submit(groups: Iterable<MessageInitShape<typeof pb.GroupSchema>>, { signal }: Cancellable = {}): Promise<void> {
    let batch: pb.Group[] = [];
    let total = 0;
    for (const given of groups) {
      let group = create(pb.GroupSchema, given);
      let size = sizeOf(group);
      if (size > MAX_PAYLOAD_BYTES && group.task) {
        const large = await this.blobs.write(toBinary(pb.TaskSchema, group.task), signal);
        group = { ...group, task: create(pb.TaskSchema, { large }) };
        size = sizeOf(group);
      }
      if ((total += size) > MAX_PAYLOAD_BYTES) {
        await this.stub.submit({ runId: this.id, groups: batch }, { signal });
        [batch, total] = [[], size];
      }
      batch.push(group);
    }
    await this.stub.submit({ runId: this.id, groups: batch }, { signal });
  }

  /** The taskset's tasks, which may be endless. */
  async *tasks(which: Fields<pb.ListTasksRequest> = {}, { signal }: Cancellable = {}): AsyncGenerator<pb.Task> {
    const request = create(pb.ListTasksRequestSchema, { ...which, runId: this.id });
    for await (const { tasks } of this.retrier.stream((options) => this.stub.listTasks(request, options), signal)) {
      for (const task of tasks) {
        request.offset++;
        if (request.limit !== undefined) request.limit--;
        yield await this.#whole(pb.TaskSchema, task, task.large, signal);
      }
    }
  }

  /** Every event once and in order, for ever or `untilIdle`. */
  async *events(which: Fields<pb.WatchRequest, "view"> = {}, { signal }: Cancellable = {}): AsyncGenerator<pb.Event> {
    for await (const { event } of this.#watch({ ...which, view: pb.View.EVENTS }, signal)) yield event;
  }

  /**
   * Every finished group once, in the order of finishing, for ever or `untilIdle`.
   *
   * One that has passed the run's `maxStaleness` by the time it is read is marked, and has no samples.
   */
  async *groups(
    which: Fields<pb.WatchRequest, "view" | "kinds"> = {},
    { signal }: Cancellable = {},
  ): AsyncGenerator<Group> {
    const hasLimit = (await this.state({ signal })).config?.maxStaleness !== undefined;
    for await (const { event, samples } of this.#watch({ ...which, view: pb.View.SAMPLES }, signal)) {
      const group = newGroup(event, samples);
      yield hasLimit ? asOf(group, await this.state({ signal })) : group;
    }
  }

  /** Each event, with the whole samples that came before it. */
  async *#watch(which: Fields<pb.WatchRequest>, signal?: AbortSignal) {
    const request = create(pb.WatchRequestSchema, { ...which, runId: this.id });
    let samples: pb.Sample[] = [];
    const open = (options: Cancellable) => {
      samples = []; // A new stream sends a half-received group again.
      return this.stub.watch(request, options);
    };
    for await (const response of this.retrier.stream(open, signal)) {
      join(samples, response.samples);
      for (const event of response.events) {
        request.after = event.seq;
        const large = event.kind.case === "large" ? event.kind.value : undefined;
        yield { event: await this.#whole(pb.EventSchema, event, large, signal), samples };
        samples = [];
      }
    }
  }

  async #whole<Schema extends DescMessage>(
    schema: Schema,
    item: MessageShape<Schema>,
    large: pb.BlobRef | undefined,
    signal?: AbortSignal,
  ): Promise<MessageShape<Schema>> {
    signal?.throwIfAborted();
    return large ? fromBinary(schema, await this.blobs.read(large, signal)) : item;
  }
}

function sizeOf(group: pb.Group): number {
  return toBinary(pb.GroupSchema, group).length + 4; // its tag and length
}
