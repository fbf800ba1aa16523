package rollmesh

import (
	"google.golang.org/protobuf/proto"

	"rollmesh/pb"
)

// A Group is a finished group with its samples. Its marks are those of pb.GroupEnded.
type Group struct {
	ID      string
	TaskKey string
	MixName string
	// Seq is what to Ack once the group is used, and the After from which to go on.
	Seq uint64
	// Episodes has all of them: failed and cancelled ones have no reward, and no samples.
	Episodes   []*pb.EpisodeResult
	Samples    []*pb.Sample
	NoVariance bool
	Incomplete bool
	// Stale says that it has passed the run's max_staleness, and so has no samples.
	Stale bool
}

func newGroup(end *pb.Event, samples []*pb.Sample) Group {
	ended := end.GetGroupEnded()
	return Group{
		ID:         end.GroupId,
		TaskKey:    ended.GetTaskKey(),
		MixName:    ended.GetMixName(),
		Seq:        end.Seq,
		Episodes:   ended.GetEpisodes(),
		Samples:    samples,
		NoVariance: ended.GetNoVariance(),
		Incomplete: ended.GetIncomplete(),
		Stale:      ended.GetStale(),
	}
}

// AsOf checks again: a group that was fresh when it ended may have grown stale since.
func (g Group) AsOf(run *pb.Run) Group {
	oldest := run.PolicyVersion
	for _, episode := range g.Episodes {
		if episode.PolicyVersion != nil {
			oldest = min(oldest, *episode.PolicyVersion)
		}
	}
	if limit := run.Config.MaxStaleness; limit != nil && run.PolicyVersion-oldest > uint64(*limit) {
		g.Stale, g.Samples = true, nil
	}
	return g
}

// join adds parts to samples, of which the last may be waiting for more.
func join(samples, parts []*pb.Sample) []*pb.Sample {
	for _, part := range parts {
		if last := len(samples) - 1; last >= 0 && samples[last].More {
			proto.Merge(samples[last], part)
			samples[last].More = part.More // Merging never clears a field.
		} else {
			samples = append(samples, part)
		}
	}
	return samples
}
