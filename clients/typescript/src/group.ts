/** Finished groups, and their samples. */

import { merge } from "@bufbuild/protobuf";

import * as pb from "./pb.js";

/** Its marks are those of `pb.GroupEnded`. */
export interface Group {
  id: string;
  taskKey: string;
  mixName: string;
  /** What to `ack` once the group is used, and the `after` from which to go on. */
  seq: bigint;
  /** All of them: failed and cancelled ones have no reward, and no samples. */
  episodes: pb.EpisodeResult[];
  samples: pb.Sample[];
  noVariance: boolean;
  incomplete: boolean;
  /** It has passed the run's `maxStaleness`, and so has no samples. */
  stale: boolean;
}

export function newGroup(end: pb.Event, samples: pb.Sample[]): Group {
  const { taskKey, mixName, episodes, noVariance, incomplete, stale } = end.kind.value as pb.GroupEnded;
  return { id: end.groupId, taskKey, mixName, seq: end.seq, episodes, samples, noVariance, incomplete, stale };
}

/** A group that was fresh when it ended may have grown stale since. */
export function asOf(group: Group, run: pb.Run): Group {
  const limit = run.config?.maxStaleness;
  const isStale = ({ policyVersion }: pb.EpisodeResult) =>
    limit !== undefined && policyVersion !== undefined && run.policyVersion - policyVersion > limit;
  return group.episodes.some(isStale) ? { ...group, stale: true, samples: [] } : group;
}

/** Adds parts to `samples`, of which the last may be waiting for more. */
export function join(samples: pb.Sample[], parts: pb.Sample[]): void {
  for (const part of parts) {
    const last = samples.at(-1);
    if (last?.more) {
      merge(pb.SampleSchema, last, part);
      last.more = part.more; // Merging never clears a field.
    } else {
      samples.push(part);
    }
  }
}
