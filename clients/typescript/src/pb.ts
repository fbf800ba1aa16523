export * from "./rollmesh/v1/coordinator_pb.js";
export * from "./rollmesh/v1/event_pb.js";
export * from "./rollmesh/v1/policy_pb.js";
export * from "./rollmesh/v1/run_pb.js";
export * from "./rollmesh/v1/task_pb.js";
export * from "./rollmesh/v1/trace_pb.js";
