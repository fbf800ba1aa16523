package rollmesh

import (
	"cmp"
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"rollmesh/pb"
)

// A Run's methods take the requests of coordinator.proto, or nil, and fill in the run's id on a copy.
type Run struct {
	ID     string
	client *Client
}

// State gives the run's configuration and progress.
func (r *Run) State(ctx context.Context) (*pb.Run, error) {
	response, err := r.client.Stub.GetRun(ctx, &pb.GetRunRequest{RunId: r.ID})
	return response.GetRun(), err
}

// Update changes the fields that are set, while the run goes on.
func (r *Run) Update(ctx context.Context, changes *pb.UpdateRunRequest) (*pb.Run, error) {
	response, err := r.client.Stub.UpdateRun(ctx, overlay(changes, &pb.UpdateRunRequest{RunId: r.ID}))
	return response.GetRun(), err
}

// Ack says that every group up to seq is used, which lets a feed go on.
func (r *Run) Ack(ctx context.Context, seq uint64) error {
	_, err := r.client.Stub.Ack(ctx, &pb.AckRequest{RunId: r.ID, Seq: seq})
	return err
}

// Submit takes any number of groups, in as many calls as they need. It is safe to repeat.
func (r *Run) Submit(ctx context.Context, groups ...*pb.Group) error {
	request, total := &pb.SubmitRequest{RunId: r.ID}, 0
	for _, group := range groups {
		if proto.Size(group) > maxPayloadBytes {
			blob, err := r.client.writeBlob(ctx, group.Task)
			if err != nil {
				return err
			}
			group = proto.Clone(group).(*pb.Group)
			group.Task = &pb.Task{Large: blob}
		}
		size := proto.Size(group) + 4 // its tag and length
		if total += size; total > maxPayloadBytes {
			if _, err := r.client.Stub.Submit(ctx, request); err != nil {
				return err
			}
			request, total = &pb.SubmitRequest{RunId: r.ID}, size
		}
		request.Groups = append(request.Groups, group)
	}
	_, err := r.client.Stub.Submit(ctx, request)
	return err
}

// Tasks gives the taskset's tasks, which may be endless.
func (r *Run) Tasks(ctx context.Context, which *pb.ListTasksRequest) iter.Seq2[*pb.Task, error] {
	return fallible(func(yield func(*pb.Task) bool) error {
		request := overlay(which, &pb.ListTasksRequest{RunId: r.ID})
		open := func(ctx context.Context) (receiver[*pb.ListTasksResponse], error) {
			return r.client.Stub.ListTasks(ctx, request)
		}
		for response, err := range resuming(ctx, r.client, open) {
			if err != nil {
				return err
			}
			for _, task := range response.Tasks {
				request.Offset++
				if request.Limit != nil {
					*request.Limit--
				}
				if err := r.client.makeWhole(ctx, task); err != nil || !yield(task) {
					return err
				}
			}
		}
		return nil
	})
}

// Events gives every event once and in order, for ever or UntilIdle.
func (r *Run) Events(ctx context.Context, which *pb.WatchRequest) iter.Seq2[*pb.Event, error] {
	return fallible(func(yield func(*pb.Event) bool) error {
		request := overlay(which, &pb.WatchRequest{RunId: r.ID, View: pb.View_VIEW_EVENTS})
		return r.watch(ctx, request, func(event *pb.Event, _ []*pb.Sample) bool { return yield(event) })
	})
}

// Groups gives every finished group once, in the order of finishing, for ever or UntilIdle.
// One that has passed the run's max_staleness by the time it is read is marked, and has no samples.
func (r *Run) Groups(ctx context.Context, which *pb.WatchRequest) iter.Seq2[Group, error] {
	return fallible(func(yield func(Group) bool) error {
		state, err := r.State(ctx)
		if err != nil {
			return err
		}
		hasLimit := state.Config.MaxStaleness != nil
		request := overlay(which, &pb.WatchRequest{RunId: r.ID, View: pb.View_VIEW_SAMPLES})
		watchErr := r.watch(ctx, request, func(end *pb.Event, samples []*pb.Sample) bool {
			if hasLimit {
				state, err = r.State(ctx)
			}
			return err == nil && yield(newGroup(end, samples).AsOf(state))
		})
		return cmp.Or(err, watchErr)
	})
}

// watch gives each event with the whole samples that came before it.
func (r *Run) watch(ctx context.Context, request *pb.WatchRequest, yield func(*pb.Event, []*pb.Sample) bool) error {
	var samples []*pb.Sample
	open := func(ctx context.Context) (receiver[*pb.WatchResponse], error) {
		samples = nil // A new stream sends a half-received group again.
		return r.client.Stub.Watch(ctx, request)
	}
	for response, err := range resuming(ctx, r.client, open) {
		if err != nil {
			return err
		}
		samples = join(samples, response.Samples)
		for _, event := range response.Events {
			request.After = event.Seq
			if err := r.client.makeWhole(ctx, event); err != nil || !yield(event, samples) {
				return err
			}
			samples = nil
		}
	}
	return nil
}

// overlay returns a copy of the caller's request, which may be nil, with our fields set.
func overlay[M proto.Message](theirs, ours M) M {
	request := ours.ProtoReflect().New().Interface()
	proto.Merge(request, theirs)
	proto.Merge(request, ours)
	return request.(M)
}

// fallible makes an iterator whose last item is the error of each, if it returns one.
func fallible[T any](each func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := each(func(item T) bool { return yield(item, nil) }); err != nil {
			var none T
			yield(none, err)
		}
	}
}
