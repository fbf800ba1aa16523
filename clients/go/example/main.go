// Two training steps, on the vLLM server at MODEL_URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"google.golang.org/protobuf/proto"

	"rollmesh"
	"rollmesh/pb"
)

func main() {
	ctx := context.Background()
	client, err := rollmesh.NewClient(rollmesh.Options{})
	check(err)
	defer client.Close()

	run, err := client.CreateRun(ctx, "", &pb.RunConfig{
		Taskset: &pb.Plugin{Id: "arithmetic", SettingsJson: `{"digits": 2}`},
		Model:   &pb.Model{Engine: "vllm", Endpoints: []string{os.Getenv("MODEL_URL")}},
	})
	check(err)

	var seq uint64
	for step := range uint64(2) {
		var groups []*pb.Group
		for task, err := range run.Tasks(ctx, &pb.ListTasksRequest{Offset: 4 * step, Limit: proto.Uint64(4)}) {
			check(err)
			id := fmt.Sprintf("step-%d/%d", step, len(groups))
			groups = append(groups, &pb.Group{Id: id, Task: task, Size: proto.Uint32(8)})
		}
		check(run.Submit(ctx, groups...))

		var samples []*pb.Sample
		for group, err := range run.Groups(ctx, &pb.WatchRequest{After: seq, UntilIdle: true}) {
			check(err)
			samples, seq = append(samples, group.Samples...), group.Seq
		}
		fmt.Printf("step %d: %d samples\n", step, len(samples)) // Train, and load the new weights.
		_, err = run.Update(ctx, &pb.UpdateRunRequest{PolicyVersion: proto.Uint64(step + 1)})
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
