// The TypeScript client under the control of tests/clients, whose drivers.py describes the protocol.

import { createInterface } from "node:readline";

import { create, type DescMessage, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { Client, ConnectError, type Group, pb } from "rollmesh";

interface Command {
  do: "create" | "update" | "submit" | "ack" | "tasks" | "events" | "groups";
  run: string;
  request: string;
  stopAfter: number;
  stopBy: "break" | "cancel" | "close";
}

const client = new Client(JSON.parse(process.argv[2]!));

for await (const line of createInterface({ input: process.stdin })) {
  try {
    await obey(JSON.parse(line));
    say({});
  } catch (error) {
    if (error instanceof ConnectError) say({ error: error.message, code: error.code });
    else if (error instanceof Error && error.name === "AbortError") say({ error: "aborted" });
    else throw error;
  }
}

async function obey(command: Command): Promise<void> {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  const run = client.run(command.run);
  const parse = <S extends DescMessage>(schema: S) => fromBinary(schema, Buffer.from(command.request, "base64"));

  async function emitEach<S extends DescMessage>(schema: S, items: AsyncIterable<MessageInitShape<S>>) {
    for await (const item of items) {
      emit(schema, item);
      if (--command.stopAfter !== 0) continue;
      if (command.stopBy === "break") break;
      if (command.stopBy === "cancel") controller.abort();
      else client.close();
    }
  }

  switch (command.do) {
    case "create": {
      const created = await client.createRun(parse(pb.RunConfigSchema), { id: command.run });
      return emit(pb.RunSchema, await created.state());
    }
    case "update":
      return emit(pb.RunSchema, await run.update(parse(pb.UpdateRunRequestSchema)));
    case "submit":
      return run.submit(parse(pb.SubmitRequestSchema).groups);
    case "ack":
      return run.ack(parse(pb.AckRequestSchema).seq);
    case "tasks":
      return emitEach(pb.TaskSchema, run.tasks(parse(pb.ListTasksRequestSchema), options));
    case "events":
      return emitEach(pb.EventSchema, run.events(parse(pb.WatchRequestSchema), options));
    case "groups":
      return emitEach(pb.WatchResponseSchema, asResponses(run.groups(parse(pb.WatchRequestSchema), options)));
  }
}

async function* asResponses(groups: AsyncIterable<Group>) {
  for await (const { id, seq, samples, ...value } of groups) {
    yield { samples, events: [{ seq, groupId: id, kind: { case: "groupEnded" as const, value } }] };
  }
}

function emit<S extends DescMessage>(schema: S, item: MessageInitShape<S>): void {
  say({ item: Buffer.from(toBinary(schema, create(schema, item))).toString("base64") });
}

function say(line: object): void {
  console.log(JSON.stringify(line));
}
