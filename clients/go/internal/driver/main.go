// The Go client under the control of tests/clients, whose drivers.py describes the protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"log"
	"os"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"rollmesh"
	"rollmesh/pb"
)

type command struct {
	Do, Run, StopBy string
	StopAfter       int
	Request         []byte
}

var output = json.NewEncoder(os.Stdout)

func main() {
	var options struct {
		Address, Token   string
		ReconnectSeconds float64
	}
	check(json.Unmarshal([]byte(os.Args[1]), &options))
	reconnect := time.Duration(options.ReconnectSeconds * float64(time.Second))
	client, err := rollmesh.NewClient(rollmesh.Options{Address: options.Address, Token: options.Token, Reconnect: reconnect})
	check(err)

	for input := json.NewDecoder(os.Stdin); input.More(); {
		var c command
		check(input.Decode(&c))
		switch err := obey(client, c); {
		case err == nil:
			check(output.Encode(map[string]any{}))
		case errors.Is(err, context.Canceled):
			check(output.Encode(map[string]any{"error": "aborted"}))
		default:
			check(output.Encode(map[string]any{"error": err.Error(), "code": status.Code(err)}))
		}
	}
}

func obey(client *rollmesh.Client, c command) error {
	// Never cancelled unless the test says so, which would hide a leaked stream.
	ctx, cancel := context.WithCancel(context.Background())
	stop := map[string]func(){"cancel": cancel, "close": func() { client.Close() }}[c.StopBy]
	run := client.Run(c.Run)
	switch c.Do {
	case "create":
		run, err := client.CreateRun(ctx, c.Run, parse(c, &pb.RunConfig{}))
		if err != nil {
			return err
		}
		return emit(run.State(ctx))
	case "update":
		return emit(run.Update(ctx, parse(c, &pb.UpdateRunRequest{})))
	case "submit":
		return run.Submit(ctx, parse(c, &pb.SubmitRequest{}).GetGroups()...)
	case "ack":
		return run.Ack(ctx, parse(c, &pb.AckRequest{}).GetSeq())
	case "tasks":
		return emitEach(run.Tasks(ctx, parse(c, &pb.ListTasksRequest{})), c.StopAfter, stop)
	case "events":
		return emitEach(run.Events(ctx, parse(c, &pb.WatchRequest{})), c.StopAfter, stop)
	case "groups":
		return emitEach(asResponses(run.Groups(ctx, parse(c, &pb.WatchRequest{}))), c.StopAfter, stop)
	}
	panic(c.Do)
}

func asResponses(groups iter.Seq2[rollmesh.Group, error]) iter.Seq2[*pb.WatchResponse, error] {
	return func(yield func(*pb.WatchResponse, error) bool) {
		groups(func(g rollmesh.Group, err error) bool {
			end := &pb.Event{Seq: g.Seq, GroupId: g.ID, Kind: &pb.Event_GroupEnded{GroupEnded: &pb.GroupEnded{
				TaskKey: g.TaskKey, MixName: g.MixName, Episodes: g.Episodes,
				NoVariance: g.NoVariance, Incomplete: g.Incomplete, Stale: g.Stale,
			}}}
			return yield(&pb.WatchResponse{Samples: g.Samples, Events: []*pb.Event{end}}, err)
		})
	}
}

func emitEach[M proto.Message](items iter.Seq2[M, error], left int, stop func()) error {
	for item, err := range items {
		if err := emit(item, err); err != nil {
			return err
		}
		if left--; left == 0 {
			if stop == nil {
				break
			}
			stop()
		}
	}
	return nil
}

func emit(item proto.Message, err error) error {
	if err != nil {
		return err
	}
	data, err := proto.Marshal(item)
	check(err)
	return output.Encode(map[string]any{"item": data})
}

// parse gives nil for an empty request.
func parse[M proto.Message](c command, request M) (none M) {
	if len(c.Request) == 0 {
		return none
	}
	check(proto.Unmarshal(c.Request, request))
	return request
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
