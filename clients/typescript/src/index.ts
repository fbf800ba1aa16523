/** A trainer's side of rollmesh: create a run, submit tasks, and read samples. */

export { Code, ConnectError } from "@connectrpc/connect";
export { Client, type Options } from "./client.js";
export { asOf, type Group } from "./group.js";
export * as pb from "./pb.js";
export type { Cancellable } from "./retry.js";
export type { Run } from "./run.js";
